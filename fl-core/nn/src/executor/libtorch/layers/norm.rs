use burn::tensor::Tensor;
use fl_kernels::norm;

use super::image::{one_after_another, side_by_side};
use super::{Kind, Native, Torch, layer, layer_of, relu_if};
use crate::params::Buffer;
use crate::pass::{Pass, Weight};

const EPSILON: f64 = norm::EPSILON as f64;

/// Each client's scale and shift, on the channels of `x`.
fn scale_and_shift(x: &Torch, w: &[Torch]) -> Torch {
    let (shape, clients) = (x.size(), w[0].size()[0]);
    let [scale, shift] = [&w[0], &w[1]].map(|it| it.reshape([clients, 1, -1, 1]));
    let by_client = x.reshape([clients, shape[0] / clients, shape[1], -1]);
    shift.addcmul(&by_client, &scale).reshape(shape)
}

fn flat(w: &[Torch], index: usize) -> Option<Torch> {
    Some(w[index].reshape([-1]))
}

pub(crate) fn batch_norm<const D: usize>(
    x: Tensor<D>,
    affine: [&Weight; 2],
    relu: bool,
    pass: &mut Pass,
) -> (Tensor<D>, [Buffer; 2]) {
    let present = pass.stack.as_ref().and_then(|it| it.present.clone());
    let (present, mut statistics) = (present.map(Native::of_integers), None);
    // Each client has statistics of its own, even where the scale and the shift are frozen.
    let y = layer_of(pass.clients(x.dims()[0]), [x], &affine, pass, |[x], w| {
        let (y, found) = match present {
            Some(present) => of_present_rows(x, w, &present),
            None => of_all_rows(x, w),
        };
        let by_client = |it: Torch| {
            Native::new(it.detach().reshape(w[0].size()))
                .tensor()
                .into()
        };
        statistics = Some(found.map(by_client));
        relu_if(relu, y)
    });
    (y, statistics.expect("the layer has run"))
}

/// One norm over all the clients' channels. Running statistics with a momentum of 1 are the batch's.
fn of_all_rows(x: &Torch, w: &[Torch]) -> (Torch, [Torch; 2]) {
    let (shape, clients) = (x.size(), w[0].size()[0]);
    let [mean, variance] =
        [(); 2].map(|()| Torch::zeros([clients * shape[1]], (Kind::Float, x.device())));
    let normalize = |x: &Torch| {
        let [scale, shift] = [0, 1].map(|index| flat(w, index));
        x.batch_norm(
            scale.as_ref(),
            shift.as_ref(),
            Some(&mean),
            Some(&variance),
            true,
            1.0,
            EPSILON,
            true,
        )
    };
    let y = match shape[..] {
        _ if clients == 1 => normalize(x),
        [rows, channels] => {
            let side_by_side = x.reshape([clients, -1, channels]).transpose(0, 1);
            let y = normalize(&side_by_side.reshape([rows / clients, -1]));
            y.reshape([-1, clients, channels])
                .transpose(0, 1)
                .reshape(shape)
        }
        _ => one_after_another(normalize(&side_by_side(x, clients)), clients),
    };
    (y, [mean, variance])
}

/// The same by its definition, where some rows are copies that must not count.
fn of_present_rows(x: &Torch, w: &[Torch], present: &Torch) -> (Torch, [Torch; 2]) {
    let (shape, clients) = (x.size(), w[0].size()[0]);
    let present = present.to_kind(Kind::Float).reshape([clients, -1, 1, 1, 1]);
    let (rows, pixels) = (present.size()[1], shape[2..].iter().product());
    let x = x.reshape([clients, rows, -1, shape[1], pixels]);
    let sum = |it: &Torch| it.sum_dim_intlist(&[1_i64, 2, 4][..], true, Kind::Float);
    let count = sum(&present) * (x.size()[2] * pixels);
    let mean = sum(&(&x * &present)) / &count;
    let centred = x - &mean;
    let squares = sum(&(centred.square() * present));
    let normal = centred * (&squares / &count + EPSILON).rsqrt();
    (
        scale_and_shift(&normal.reshape(shape), w),
        [mean, squares / (count - 1)],
    )
}

pub(crate) fn running_norm<const D: usize>(
    x: Tensor<D>,
    [scale, shift]: [&Weight; 2],
    [mean, variance]: [&Weight; 2],
    relu: bool,
    pass: &mut Pass,
) -> Tensor<D> {
    layer([x], &[scale, shift, mean, variance], pass, |[x], w| {
        let [scale, shift, mean, variance] = [0, 1, 2, 3].map(|index| flat(w, index));
        relu_if(
            relu,
            x.batch_norm(scale, shift, mean, variance, false, 0.0, EPSILON, true),
        )
    })
}

/// Runs a norm of each row by itself, which takes one client's scale and shift, or none.
fn by_row(w: &[Torch], normalize: impl FnOnce(Option<Torch>, Option<Torch>) -> Torch) -> Torch {
    match w[0].size()[0] {
        1 => normalize(flat(w, 0), flat(w, 1)),
        _ => scale_and_shift(&normalize(None, None), w),
    }
}

pub(crate) fn group_norm<const D: usize>(
    x: Tensor<D>,
    affine: [&Weight; 2],
    groups: usize,
    relu: bool,
    pass: &mut Pass,
) -> Tensor<D> {
    layer([x], &affine, pass, |[x], w| {
        // With the channel last, libtorch takes the variance in a way that rounds much more.
        let normalize = |scale, shift| {
            x.contiguous()
                .group_norm(groups as i64, scale, shift, EPSILON, true)
        };
        relu_if(relu, by_row(w, normalize))
    })
}

pub(crate) fn layer_norm(
    x: Tensor<2>,
    scale: &Weight,
    shift: Option<&Weight>,
    epsilon: f64,
    pass: &mut Pass,
) -> Tensor<2> {
    let (width, affine) = (
        x.dims()[1] as i64,
        Vec::from_iter([scale].into_iter().chain(shift)),
    );
    layer([x], &affine, pass, |[x], w| match w {
        [scale] => {
            let normal = x.rms_norm([width], None::<Torch>, epsilon);
            (normal.reshape([scale.size()[0], -1, width]) * scale.unsqueeze(1)).reshape([-1, width])
        }
        _ => by_row(w, |scale, shift| {
            x.layer_norm([width], scale, shift, epsilon, true)
        }),
    })
}
