//! A transport that puts every message through its encoding.

use std::sync::Arc;

use fl_core::{Member, Result};
use fl_engine::runtime::{ExchangeDriver, Host, Job, Received, Transport};

pub struct Encoded(pub Arc<Host>);

pub fn carry(host: &Host, mut job: Job) -> Result<Received> {
    let name = job.call.name.clone();
    job.request = host.decode_request(&name, &job.request.encode()?)?;
    let mut answer = host.answer(job)?;
    answer.reply = host.decode_reply(&name, &answer.reply.encode()?)?;
    host.receive(answer)
}

impl Transport for Encoded {
    fn exchange(&mut self, members: &[Member], driver: &mut dyn ExchangeDriver) -> Result<()> {
        for stack in members.chunks(self.0.stack_size(members, 1, 1)) {
            let jobs = stack
                .iter()
                .map(|it| driver.job(it))
                .collect::<Result<_>>()?;
            for (member, outcome) in stack.iter().zip(self.0.stack(jobs, carry)) {
                driver.settle(member, outcome.into())?;
            }
        }
        Ok(())
    }
}
