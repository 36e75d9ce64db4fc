//! A transport that puts every message through its encoding.

use std::sync::Arc;

use fl_core::{Member, Result};
use fl_engine::runtime::{ExchangeDriver, Host, Job, Received, Transport};

pub struct Encoded(pub Arc<Host>);

impl Encoded {
    pub fn carry(&self, mut job: Job) -> Result<Received> {
        let (host, name) = (&self.0, job.call.name.clone());
        job.request = host.decode_request(&name, &job.request.encode()?)?;
        let mut answer = host.answer(job)?;
        answer.reply = host.decode_reply(&name, &answer.reply.encode()?)?;
        host.receive(answer)
    }
}

impl Transport for Encoded {
    fn exchange(&mut self, members: &[Member], driver: &mut dyn ExchangeDriver) -> Result<()> {
        members.iter().try_for_each(|member| {
            let outcome = self.carry(driver.job(member)?);
            driver.settle(member, outcome.into())
        })
    }
}
