//! Tests that a command runs on its node once, in time, and only if the site has signed it.

use control::invocation::{Action, Invocation, Progress, Reply, Stage};
use control::{Call, Message, Outcome, Recipient, Return, SettingsChange, Validity};
use dsme_lora::{ChannelAccess, ShortAddress};
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Mode, Refusal};
use journal::{Journal, Position};
use lora_icn_client::{CallEvent, CallFailure, CallRequest, Caller, NodeCommand, TrustPolicy};
use micros::{Duration, Instant};
use ndn::{Data, Interest, NameBuf};
use trust::{Role, SecretKey, SoftwareCrypto};

use crate::bench::{SITE_KEY, Site, authority, key_of, node};
use crate::security::node_list;

const OTHER_KEY: SecretKey = SecretKey([0x52; 32]);

fn n1() -> lora_icn_node::Settings {
    node("n1", Mode::Push, &["temp"], 1)
}

fn site() -> Site {
    let mut site = Site::secured(&node_list(&[(1, "n1", false)]));
    site.switch_on(1, n1());
    site.run(600);
    site
}

/// Signs a call whose deadline is ten minutes away.
fn call<'a>(key: &SecretKey, offer: &Progress, sequence: u64, order: (&str, &'a [u8])) -> Call<'a> {
    let validity = Validity {
        deadline_s: offer.network_time.as_secs() as u32 + 600,
        ..offer.validity
    };
    let (terms, method) = ((offer.recipient, validity), order.0.parse().unwrap());
    Call::sign(&SoftwareCrypto, key, terms, sequence, method, order.1).unwrap()
}

const LED: (&str, &[u8]) = ("led", b"on");

impl Site {
    fn invoke(&mut self, handle: u32, subject: Action<'_>) -> Reply {
        let invocation = Invocation {
            prefix: [1; 16],
            handle,
            age: Duration::ZERO,
            action: subject,
        };
        self.replies.clear();
        self.deliver(invocation.emit(["lora", "n1"], 1, &mut [0; 999]).unwrap());
        Reply::parse(&Data::parse(&self.replies[0]).unwrap()).unwrap()
    }

    #[track_caller]
    fn progress(&mut self, handle: u32, subject: Action<'_>) -> Progress {
        match self.invoke(handle, subject) {
            Reply::Progress(progress) => progress,
            other => panic!("{other:?}"),
        }
    }

    /// Signs a command and hands it to the gateway.
    fn queue<'a>(&mut self, handle: u32, sequence: u64, order: (&str, &'a [u8])) -> Call<'a> {
        let call = call(
            &SITE_KEY,
            &self.progress(handle, Action::Status),
            sequence,
            order,
        );
        let progress = self.progress(handle, Action::Call(call.clone()));
        assert_eq!(progress.stage, Stage::Queued);
        call
    }

    fn command(&mut self, handle: u32, sequence: u64, order: (&str, &[u8])) -> Outcome {
        self.queue(handle, sequence, order);
        self.run(300);
        match self.invoke(handle, Action::Status) {
            Reply::Return(answer) => answer.outcome,
            other => panic!("{other:?}"),
        }
    }

    /// Sends a call straight to the node, bypassing the gateway's checks.
    fn send_unchecked(&mut self, call: &Call<'_>) {
        let buffer = &mut [0; Call::MAX_LEN];
        let payload = Message::Call(call.clone()).emit(buffer).unwrap();
        self.mac
            .send(ShortAddress(1), ChannelAccess::Slot, payload)
            .unwrap();
        self.run(90);
    }

    fn refused_commands(&mut self) -> u32 {
        let node = self.station(1).node.as_ref().unwrap();
        node.counters().refused_commands
    }

    /// Returns how many readings n1 takes in 20 minutes, after it has started with these settings.
    fn readings_under(&mut self, settings: lora_icn_node::Settings) -> u8 {
        self.switch_on(1, settings);
        self.station(1).board.sensor = Some(0);
        self.run(1210);
        self.station(1).board.sensor.unwrap()
    }
}

fn interval(seconds: u32) -> Vec<u8> {
    let (mut change, buffer) = (SettingsChange::default(), &mut [0; SettingsChange::MAX_LEN]);
    change.interval_s = Some(seconds);
    let mut writer = Writer::new(buffer);
    change.write(&mut writer);
    writer.finish().unwrap().to_vec()
}

#[test]
fn gateway_and_node_each_refuse_a_call_that_was_not_signed_as_it_is() {
    let mut site = site();
    let offer = site.progress(1, Action::Status);
    let genuine = call(&SITE_KEY, &offer, 9, LED);
    let (node, epoch) = (key_of(2).1.identity().address(), !offer.recipient.epoch);
    let signed_for = |recipient| call(&SITE_KEY, &Progress { recipient, ..offer }, 9, LED);
    let mut longer = genuine.clone();
    longer.validity.deadline_s += 1;
    let calls = [
        call(&OTHER_KEY, &offer, 9, LED),
        signed_for(Recipient {
            node,
            ..offer.recipient
        }),
        signed_for(Recipient {
            epoch,
            ..offer.recipient
        }),
        Call {
            argument: b"off",
            ..genuine
        },
        longer,
    ];
    for call in &calls {
        let reply = site.invoke(1, Action::Call(call.clone()));
        assert_eq!(reply, Reply::Refused(Refusal::Unauthorised));
    }
    calls.iter().for_each(|call| site.send_unchecked(call));
    assert_eq!(
        (site.refused_commands(), site.station(1).board.calls),
        (5, 0)
    );
    assert_eq!(site.command(2, 9, LED), Outcome::Applied);
}

#[test]
fn the_node_itself_refuses_a_call_past_its_lifetime() {
    for (wait_s, runs) in [(500, 1), (600, 0)] {
        let mut site = site();
        let call = call(&SITE_KEY, &site.progress(1, Action::Status), 1, LED);
        site.run(wait_s);
        site.send_unchecked(&call);
        assert_eq!(site.station(1).board.calls, runs);
        assert_eq!(site.refused_commands(), 1 - runs as u32);
    }
}

#[test]
fn a_recorded_call_runs_neither_twice_nor_after_its_withdrawal() {
    let mut site = site();
    let first = site.queue(1, 1, LED);
    site.run(120);
    site.switch_on(1, n1());
    site.run(300);
    site.send_unchecked(&first);
    assert_eq!(site.station(1).board.calls, 1);

    let second = site.queue(2, 2, LED);
    let withdrawn = site.progress(2, Action::Withdraw);
    assert_eq!(
        (withdrawn.stage, withdrawn.was_sent),
        (Stage::Closed, false)
    );
    for handle in [2, 3] {
        site.invoke(handle, Action::Call(second.clone()));
        site.run(120);
    }
    // The network time starts again, so the deadline lies ahead once more.
    site.reboot();
    site.run(600);
    site.invoke(2, Action::Call(second.clone()));
    site.send_unchecked(&second);
    assert_eq!(
        (site.refused_commands(), site.station(1).board.calls),
        (1, 1)
    );
}

#[test]
fn a_repeated_number_repeats_the_answer_after_both_have_restarted_and_no_number_locks() {
    let mut site = site();
    assert_eq!(site.command(1, u64::MAX, LED), Outcome::Applied);
    assert_eq!(site.command(2, 5, LED), Outcome::Applied);
    site.reboot();
    site.switch_on(1, n1());
    site.run(600);
    assert_eq!(site.command(3, 5, LED), Outcome::Applied);
    assert_eq!(site.command(4, u64::MAX, LED), Outcome::Applied);
    assert_eq!(site.station(1).board.calls, 2);
    assert_eq!(site.command(5, 5, ("led", b"off")), Outcome::Applied);
    assert_eq!(site.station(1).board.calls, 3);
}

/// Appends a copy of n1's checkpoint in which the field that release 0.1 uses holds this command.
fn store_as_the_release_did(site: &mut Site, called: &Return) {
    const CHECKPOINT: u8 = 1;
    let board = &mut site.station(1).board;
    let mut journal = Journal::<2048>::mount(board).unwrap();
    let last = (journal.records(board, Position::START))
        .filter(|it| it.kind() == CHECKPOINT)
        .last();
    let (old, new) = (&mut [0; 1024], &mut [0; 1024]);
    let old = last.unwrap().read(board, old).unwrap();
    // The numbering, and then the resumption key with its key id, come before that field.
    let mut reader = Reader::new(old);
    (0..19).for_each(|_| _ = reader.number::<u64>().unwrap());
    reader.take(24).unwrap();
    let mut writer = Writer::new(new);
    called.write(writer.put(&old[..old.len() - reader.rest().len()]));
    assert_eq!(Return::read(&mut reader), Ok(Return::default()));
    writer.put(reader.rest());
    (journal.append(CHECKPOINT, &[writer.finish().unwrap()], false)).unwrap();
    while let Some(op) = journal.flash_op() {
        board.apply(op);
        journal.flash_done();
        journal.verify(board);
    }
}

#[test]
fn a_node_that_a_number_had_locked_is_free_after_its_update_and_knows_that_command() {
    let mut site = site();
    // The copy sets the node's numbering back, which the sink would object to.
    site.collecting = false;
    store_as_the_release_did(&mut site, &Return::new(u64::MAX, Outcome::Failed, &[]));
    site.switch_on(1, n1());
    site.run(300);
    assert_eq!(site.command(1, u64::MAX, LED), Outcome::Failed);
    assert_eq!(site.command(2, 1, LED), Outcome::Applied);
    assert_eq!(site.station(1).board.calls, 1);
}

/// Runs a caller against the gateway, with replies that `alter` may change on the way.
fn run_caller(
    site: &mut Site,
    board: u64,
    alter: fn(&mut Vec<u8>),
) -> Result<Vec<u8>, CallFailure> {
    let request = CallRequest {
        site: "lora".parse().unwrap(),
        node: "n1".parse().unwrap(),
        address: key_of(board).1.identity().address(),
        command: NodeCommand::call("led", Vec::new()).unwrap(),
        sequence: 1,
        lifetime: Some(Duration::from_secs(120)),
    };
    let keys = (SITE_KEY, TrustPolicy::anchored(authority().anchor()));
    let mut caller = Caller::new(request, keys, Instant::ZERO, board);
    for now in (0..300).map(|second| Instant::ZERO + Duration::from_secs(second)) {
        caller.poll(now);
        while let Some(packet) = caller.poll_transmit() {
            // The bench hands certificates to its sink, unless they are asked for past caches.
            let mut name: NameBuf = Interest::parse(&packet).unwrap().name.try_into().unwrap();
            if Role::parse(name.as_name()).is_none() {
                site.deliver(&packet);
            } else {
                name.push_decimal(1).unwrap();
                site.deliver(Interest::new(name.as_name()).emit(&mut [0; 200]).unwrap());
            }
        }
        for mut reply in std::mem::take(&mut site.replies) {
            alter(&mut reply);
            caller.handle_packet(now, &reply);
        }
        while let Some(event) = caller.poll_event() {
            if let CallEvent::Finished(result) = event {
                return result;
            }
        }
        site.run(1);
    }
    panic!("the caller has not finished");
}

#[test]
fn a_caller_signs_only_for_the_listed_board_and_accepts_only_verified_replies() {
    let mut site = site();
    assert_eq!(
        run_caller(&mut site, 2, |_| {}),
        Err(CallFailure::OtherBoard)
    );
    let spoil = |reply: &mut Vec<u8>| {
        if Data::parse(reply).is_ok_and(|it| Reply::parse(&it).is_some()) {
            *reply.last_mut().unwrap() ^= 1;
        }
    };
    let result = run_caller(&mut site, 1, spoil);
    assert!(
        matches!(result, Err(CallFailure::UnverifiedReply(_))),
        "{result:?}"
    );
    let counters = site.gateway.counters();
    assert_eq!((counters.calls, counters.refused_commands), (0, 0));
    assert_eq!(run_caller(&mut site, 1, |_| {}), Ok(Vec::new()));
}

#[test]
fn a_setting_holds_until_the_local_ones_are_changed() {
    let mut site = site();
    let mut local = n1();
    for sequence in [1, 2] {
        site.command(sequence as u32, sequence, ("set", &interval(300)));
        assert_eq!(site.readings_under(local.clone()), 4);
        match sequence {
            1 => local.max_delay = Some(Duration::from_secs(600)),
            _ => local.streams[0].interval = Duration::from_secs(120),
        }
        assert_eq!(site.readings_under(local.clone()), 20 / sequence as u8);
    }
}

#[test]
fn a_setting_is_not_lost_because_the_platform_has_stored_the_one_before() {
    let mut site = site();
    site.command(1, 1, ("set", &interval(120)));
    site.run(300);
    let mut stored = n1();
    stored.streams[0].interval = Duration::from_secs(120);

    // The power fails before a gateway has accepted the next.
    let argument = interval(300);
    site.queue(2, 2, ("set", &argument));
    while site.station(1).node.as_ref().unwrap().counters().commands < 2 {
        site.run(1);
    }
    assert_eq!(site.readings_under(stored), 4);
}
