//! A round's figures as TensorBoard events: protobuf messages in TFRecord framing.

use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;

use crate::RoundRecord;

/// TensorBoard reads files that have `tfevents` in their names.
pub const FILE: &str = "tensorboard/events.out.tfevents.fl";

// The tags are those of TensorFlow's event.proto and summary.proto.
#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

/// The records for one round; `first` in the file, after the one that names the format.
pub fn events(round: &RoundRecord, first: bool) -> Vec<u8> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let event = |step, file_version, summary| Event {
        wall_time: now.as_ref().map_or(0.0, |now| now.as_secs_f64()),
        step,
        file_version,
        summary,
    };
    let mut bytes = Vec::new();
    if first {
        frame(&event(0, Some("brain.Event:2".into()), None), &mut bytes);
    }
    let mut values = Vec::new();
    let fields = serde_json::to_value(round).unwrap_or_default();
    scalars("", &fields, &mut values);
    values.retain(|scalar| scalar.tag != "round");
    let summary = Some(Summary { values });
    frame(&event(round.round as i64, None, summary), &mut bytes);
    bytes
}

/// Every number in `value`, tagged with its path.
fn scalars(tag: &str, value: &serde_json::Value, out: &mut Vec<Scalar>) {
    if let Some(number) = value.as_f64() {
        let (tag, simple_value) = (tag.into(), Some(number as f32));
        out.push(Scalar { tag, simple_value });
    }
    for (name, value) in value.as_object().into_iter().flatten() {
        scalars(format!("{tag}/{name}").trim_start_matches('/'), value, out);
    }
}

fn frame(event: &Event, out: &mut Vec<u8>) {
    let data = event.encode_to_vec();
    for part in [&(data.len() as u64).to_le_bytes()[..], &data] {
        let masked = crc32c::crc32c(part).rotate_right(15);
        out.extend_from_slice(part);
        out.extend_from_slice(&masked.wrapping_add(0xa282_ead8).to_le_bytes());
    }
}
