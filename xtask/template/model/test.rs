//! The claims of the `template` model.

use fl_core::{Device, Slice, Stream};

use crate::{build, images, local, rows};

#[test]
fn template_learns_at_full_and_at_half_width() {
    // A picture is dark or bright, and that is its class.
    let (schema, labels) = (images([1, 8, 8], 2), [0, 1].repeat(20));
    let inputs = labels.iter().flat_map(|&label| [label as f32 - 0.5; 64]);
    let rows = rows(&schema, inputs.collect(), labels);
    let model = build("template", "", &schema, &Device::default()).unwrap();
    let full = model.init(&Stream::new(0));
    let half = Slice::leading(full.layout(), 0.5).unwrap().take(&full);
    assert!(half.len() < full.len());
    for x in [full, half] {
        let y = local(&model, "epochs = 10", &rows).train(&x).run().unwrap();
        assert!(model.score(&y.model, &rows, 0).unwrap().loss() < 0.1);
    }
}
