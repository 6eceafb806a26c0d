use control::invocation::{self, Invocation, Reply, Stage, Subject};
use control::{Call, Change, Message, Outcome};
use dsme_lora::{Access, Short};
use icn_dsme::{Mode, Refusal};
use micros::Duration;
use ndn::{Data, Interest};
use trust::{SecretKey, Software};

use crate::bench::{SITE_KEY, Site, key_of, node};
use crate::security::roster;

const OTHER_KEY: SecretKey = SecretKey([0x52; 32]);

fn n1() -> lora_icn_node::Settings {
    node("n1", Mode::Push, &["temp"], 1)
}

fn site() -> Site {
    let mut site = Site::secured(&roster(&[(1, "n1", false)]));
    site.switch_on(1, n1());
    site.run(600);
    site
}

fn call<'a>(key: &SecretKey, board: u64, sequence: u64, order: (&str, &'a [u8])) -> Call<'a> {
    let (address, method) = (key_of(board).1.identity().address(), order.0.parse());
    Call::sign(&Software, key, address, sequence, method.unwrap(), order.1).unwrap()
}

fn led(key: &SecretKey, board: u64, sequence: u64) -> Call<'static> {
    call(key, board, sequence, ("led", b"on"))
}

impl Site {
    fn exchange<R>(&mut self, packet: &[u8], read: impl FnOnce(Reply<'_>) -> R) -> R {
        self.replies.clear();
        self.deliver(packet);
        read(Reply::parse(&Data::parse(&self.replies[0]).unwrap()).unwrap())
    }

    fn invoke(&mut self, call: &Call<'_>) -> Result<Stage, Refusal> {
        let invocation = Invocation {
            prefix: [1; 16],
            lifetime: Duration::from_secs(600),
            subject: Subject::Call(call.clone()),
        };
        let buffer = &mut [0; 999];
        let packet = invocation.emit(["lora", "n1"], 1, buffer).unwrap();
        self.exchange(packet, |reply| match reply {
            Reply::Wait { stage, .. } => Ok(stage),
            Reply::Refused(refusal) => Err(refusal),
            other => panic!("{other:?}"),
        })
    }

    fn command(&mut self, call: &Call<'_>) -> Outcome {
        assert_eq!(self.invoke(call), Ok(Stage::Queued));
        self.run(180);
        assert_eq!(self.invoke(call), Ok(Stage::Answered));
        let name = invocation::result_name("lora", "n1", call.sequence).unwrap();
        let buffer = &mut [0; 99];
        let packet = Interest::new(name.as_name()).emit(buffer).unwrap();
        self.exchange(packet, |reply| match reply {
            Reply::Return(answer) => answer.outcome,
            other => panic!("{other:?}"),
        })
    }

    /// How many readings n1 makes in 20 minutes, after it has started with these settings.
    fn readings_under(&mut self, settings: lora_icn_node::Settings) -> u8 {
        self.switch_on(1, settings);
        self.station(1).board.sensor = Some(0);
        self.run(1210);
        self.station(1).board.sensor.unwrap()
    }
}

fn interval(seconds: u32) -> Vec<u8> {
    let (mut change, buffer) = (Change::default(), &mut [0; Change::MAX]);
    change.interval_s = Some(seconds);
    let mut writer = icn_dsme::bytes::Writer::new(buffer);
    change.write(&mut writer);
    writer.finish().unwrap().to_vec()
}

#[test]
fn gateway_and_node_each_refuse_a_call_of_another_key_or_for_another_board() {
    let mut site = site();
    let altered = Call {
        argument: b"off",
        ..led(&SITE_KEY, 1, 9)
    };
    for call in [led(&OTHER_KEY, 1, 9), led(&SITE_KEY, 2, 9), altered] {
        assert_eq!(site.invoke(&call), Err(Refusal::Unauthorised));
        // As a gateway would that checks nothing.
        let buffer = &mut [0; Call::MAX];
        let payload = Message::Call(call).emit(buffer).unwrap();
        site.mac.send(Short(1), Access::Slot, payload).unwrap();
        site.run(180);
    }
    let node = site.station(1).node.as_ref().unwrap();
    assert_eq!(node.counters().refused_commands, 3);
    assert_eq!(site.station(1).board.calls, 0);
    // They have not used up their number.
    assert_eq!(site.command(&led(&SITE_KEY, 1, 1)), Outcome::Applied);
}

#[test]
fn a_replayed_call_does_not_run_again_after_both_have_restarted() {
    let mut site = site();
    let [first, second] = [5, 6].map(|sequence| led(&SITE_KEY, 1, sequence));
    assert_eq!(site.command(&first), Outcome::Applied);
    assert_eq!(site.command(&second), Outcome::Applied);
    site.reboot();
    site.switch_on(1, n1());
    site.run(600);
    assert_eq!(site.command(&second), Outcome::Applied);
    assert_eq!(site.command(&first), Outcome::Superseded);
    assert_eq!(site.station(1).board.calls, 2);
}

#[test]
fn a_setting_holds_until_the_local_ones_are_changed_or_stored_anew() {
    let mut site = site();
    let mut local = n1();
    for sequence in [1, 2] {
        site.command(&call(&SITE_KEY, 1, sequence, ("set", &interval(300))));
        assert_eq!(site.readings_under(local.clone()), 4);
        match sequence {
            1 => local.revision += 1,
            _ => local.streams[0].interval = Duration::from_secs(120),
        }
        assert_eq!(site.readings_under(local.clone()), 20 / sequence as u8);
    }
}

#[test]
fn a_setting_is_not_lost_because_the_port_has_stored_the_one_before() {
    let mut site = site();
    site.command(&call(&SITE_KEY, 1, 1, ("set", &interval(120))));
    site.run(300);
    let mut stored = n1();
    (stored.streams[0].interval, stored.revision) = (Duration::from_secs(120), 1);

    // The power fails before a gateway has accepted the next.
    let argument = interval(300);
    site.invoke(&call(&SITE_KEY, 1, 2, ("set", &argument)))
        .unwrap();
    while site.station(1).node.as_ref().unwrap().counters().commands < 2 {
        site.run(1);
    }
    assert_eq!(site.readings_under(stored), 4);
}
