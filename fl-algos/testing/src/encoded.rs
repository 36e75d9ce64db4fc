//! A transport that puts every message through its encoding.

use std::sync::Arc;

use fl_core::{Member, Result};
use fl_engine::runtime::{Desk, Host, Job, Received, Transport};

pub struct Encoded(pub Arc<Host>);

impl Encoded {
    pub fn carry(&self, mut job: Job) -> Result<Received> {
        let (clients, name) = (self.0.clients(), job.call.name.clone());
        job.request = clients.decode_request(&name, &job.request.encode()?)?;
        let mut answer = self.0.answer(job)?;
        answer.reply = clients.decode_reply(&name, &answer.reply.encode()?)?;
        self.0.receive(answer)
    }
}

impl Transport for Encoded {
    fn exchange(&mut self, members: &[Member], desk: &mut dyn Desk) -> Result<()> {
        members.iter().try_for_each(|member| {
            let outcome = self.carry(desk.job(member)?);
            desk.settle(member, outcome.into())
        })
    }
}
