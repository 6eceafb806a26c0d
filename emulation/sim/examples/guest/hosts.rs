//! Runs the hosts beyond the gateway: a sink, and the operator's tasks from the command line. They
//! verify signatures, and print what they get from the guest.

use std::collections::VecDeque;
use std::iter::from_fn;

use icn_dsme::{Label, Reading, name_from_words, push};
use lora_icn_client::{
    CallEvent, CallRequest, Caller, Consumer, ConsumerEvent, NodeCommand, NodeSelection, Object,
    PublishEvent, Publisher, Sink,
};
use lora_icn_sim::{Live, SITE_KEY, Scenario};
use micros::{Duration, Instant};
use ndn::{Data, NameBuf};

use crate::{Failure, USAGE};

/// The time of day at the start of the run, 2026-01-01, in microseconds since 1970.
const START_UTC: u64 = 1_767_225_600_000_000;
const CALL_LIFETIME: Duration = Duration::from_secs(1200);

/// A task from the command line that is in progress.
enum OperatorTask {
    Get(Box<Consumer>),
    Call(Box<Caller>),
    Publish(Box<Publisher>),
}

/// The sink and the operator.
pub(crate) struct Hosts {
    /// The guest's name, once it is listed.
    pub guest: Option<Label>,
    scenario: Scenario,
    sink: Sink,
    has_guest_reading: bool,
    /// The tasks that have not started, as they were written on the command line.
    waiting: VecDeque<String>,
    running: Option<(String, OperatorTask)>,
}

/// Formats the reading in a Data packet as `name = value unit`.
fn show(data: &[u8]) -> Result<String, Failure> {
    let data = Data::parse(data)?;
    let reading = Reading::from_data(&data).ok_or("the Data is no reading")?;
    let format = reading.format.unwrap_or_default();
    Ok(match format.value(reading.value) {
        Some(value) => format!("{} = {value} {}", data.name, format.unit),
        None => format!("{} = {}", data.name, hex::encode(reading.value)),
    })
}

/// Exchanges packets between a client application and the gateway, and evaluates to the
/// application's next deadline.
macro_rules! exchange {
    ($app:ident, $now:ident, $packets:ident, $live:ident) => {{
        $packets.iter().for_each(|it| $app.handle_packet($now, it));
        let due = $app.poll($now);
        from_fn(|| $app.poll_transmit()).for_each(|it| $live.handle_packet(&it));
        due
    }};
}

impl Hosts {
    pub(crate) fn new(scenario: &Scenario, tasks: Vec<String>) -> Self {
        let prefix =
            name_from_words(&[scenario.site(), push::SINK]).expect("two labels fit a name");
        Self {
            guest: None,
            scenario: scenario.clone(),
            sink: Sink::new(prefix, scenario.trust(), scenario.sink_key(), 1),
            has_guest_reading: false,
            waiting: tasks.into(),
            running: None,
        }
    }

    /// Does the work that is due, and returns when to be called again.
    pub(crate) fn run(&mut self, now: Instant, live: &mut Live) -> Result<Instant, Failure> {
        let packets = Vec::from_iter(from_fn(|| live.pop_packet()));
        for packet in &packets {
            (self.sink).handle_packet(now, Some(START_UTC + now.as_micros()), packet);
        }
        // This sink starts empty and no board is replaced, so it holds no earlier reading under any
        // node's name.
        while let Some(query) = self.sink.poll_numbering_query() {
            self.sink.answer_numbering_query(&query, None);
        }
        while let Some(delivery) = self.sink.poll_delivery() {
            let name = Data::parse(&delivery.data)?.name;
            if name.get(1).map(|it| it.value) == self.guest.as_ref().map(|it| it.as_bytes()) {
                println!("sink: {}", show(&delivery.data)?);
                self.has_guest_reading = true;
            }
            self.sink.acknowledge(delivery.id, None);
        }
        let due = self.sink.poll(now);
        from_fn(|| self.sink.poll_transmit()).for_each(|it| live.handle_packet(&it));
        Ok(due.min(self.run_task(now, &packets, live)?))
    }

    /// Runs the tasks one after another, from the guest's first reading on, and prints each result.
    fn run_task(
        &mut self,
        now: Instant,
        packets: &[Vec<u8>],
        live: &mut Live,
    ) -> Result<Instant, Failure> {
        if self.running.is_none()
            && self.has_guest_reading
            && let Some(text) = self.waiting.pop_front()
        {
            self.running = Some((text.clone(), self.start(now, &text, live)?));
        }
        let Some((text, task)) = &mut self.running else {
            return Ok(Instant::NEVER);
        };
        let (due, result) = match task {
            OperatorTask::Get(it) => (
                exchange!(it, now, packets, live),
                from_fn(|| it.poll_event()).find_map(|event| match event {
                    ConsumerEvent::Done { data, .. } => show(&data).ok(),
                    ConsumerEvent::Failed { reason, .. } => Some(reason.to_string()),
                    _ => None,
                }),
            ),
            OperatorTask::Call(it) => (
                exchange!(it, now, packets, live),
                from_fn(|| it.poll_event()).find_map(|event| match event {
                    CallEvent::Finished(Ok(result)) => {
                        Some(format!("\"{}\"", result.escape_ascii()))
                    }
                    CallEvent::Finished(Err(failure)) => Some(failure.to_string()),
                    _ => None,
                }),
            ),
            OperatorTask::Publish(it) => (
                exchange!(it, now, packets, live),
                from_fn(|| it.poll_event())
                    .find_map(|event| match event {
                        PublishEvent::Finished(result) => Some(result),
                        _ => None,
                    })
                    .map(|result| format!("{:?}", result.map(|()| it.nodes()))),
            ),
        };
        let Some(result) = result else {
            return Ok(due);
        };
        println!("{text}: {result}");
        self.running = None;
        Ok(now)
    }

    /// Parses a task and starts it.
    fn start(&self, now: Instant, text: &str, live: &Live) -> Result<OperatorTask, Failure> {
        let site: Label = self.scenario.site().parse()?;
        let guest = self.guest.clone().ok_or("there is no guest")?;
        // The time rises from one task to the next, as sequence numbers and versions must.
        let serial = now.as_micros() / 1000;
        Ok(match text.split_once(' ') {
            Some(("get", name)) => {
                let mut consumer = Consumer::new(Default::default(), self.scenario.trust(), serial);
                consumer.request(now, name.parse::<NameBuf>()?.as_name());
                OperatorTask::Get(consumer.into())
            }
            Some(("call", rest)) => {
                let (method, argument) = rest.split_once(' ').unwrap_or((rest, ""));
                let listed = live.site_records().1.nodes().get(&guest).copied();
                let request = CallRequest {
                    site,
                    address: listed.ok_or("the guest is not listed")?.identity.address(),
                    node: guest,
                    command: NodeCommand::call(method, argument.into())?,
                    sequence: serial,
                    lifetime: Some(CALL_LIFETIME),
                };
                let keys = (SITE_KEY, self.scenario.trust());
                OperatorTask::Call(Caller::new(request, keys, now, serial).into())
            }
            Some(("publish", content)) => {
                let (name, version) = ("note".parse()?, serial as u32);
                let file = Object::file(&SITE_KEY, &name, content.as_bytes(), version, serial)?;
                let recipients = NodeSelection {
                    named: vec![guest],
                    ..NodeSelection::default()
                };
                let gateways = live.site_records().0;
                OperatorTask::Publish(
                    Publisher::new((site, SITE_KEY), gateways, file, recipients, serial).into(),
                )
            }
            _ => return Err(USAGE.into()),
        })
    }
}
