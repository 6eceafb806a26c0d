use ndn::management::{Command, Parameters, Response, Scope, Verb, status};
use ndn::{Data, FaceConfig, FaceId, Fib, Policy, Route};

use crate::support::*;

/// What python-ndn 0.5.2's older API sends to register /farm: the signature is in the name.
const OLD_FORM: &str = "0576 076a 08096c6f63616c686f7374 08036e6664 0803726962 08087265676973746572
    080a6808070608046661726d 0808000001a2aed085d1 08082cad956469aeb584 080516031b0100
    08221720e93c24a8be5a206ffec6851ef2b982bf82ac4cb670d8363e9338f5f4220af08a 0a0400000001 0c020fa0";

fn command(
    scope: Scope,
    verb: Verb,
    prefix: &str,
    change: impl FnOnce(&mut Parameters),
) -> Vec<u8> {
    let prefix = name(prefix);
    let mut command = Command::new(scope, verb, prefix.as_name());
    change(&mut command.parameters);
    command.emit(7, None, &mut [0; 500]).unwrap().into()
}

pub(crate) fn register(prefix: &str) -> Vec<u8> {
    register_with(prefix, |_| {})
}

fn register_with(prefix: &str, change: impl FnOnce(&mut Parameters)) -> Vec<u8> {
    command(Scope::Localhost, Verb::Register, prefix, change)
}

fn empty() -> Bench {
    Bench::without_routes(Policy::DEFAULT, SMALL)
}

fn status_of(bench: &mut Bench, from: FaceId, command: &[u8]) -> u64 {
    let sent = bench.send(from, command);
    assert_eq!(faces(&sent), [from]);
    let reply = Data::parse(&sent[0].1).unwrap();
    assert!(parse_interest(command).matches(&reply) && reply.has_valid_digest());
    Response::parse(reply.content).unwrap().status
}

fn routes(bench: &Bench) -> Vec<(String, FaceId)> {
    let routes = bench.router.fib().routes();
    routes
        .map(|(name, route)| (name.to_string(), route.face))
        .collect()
}

#[test]
fn a_command_is_a_signed_interest_with_the_time_only_if_known() {
    let prefix = name("/farm");
    let command = Command::new(Scope::Localhop, Verb::Unregister, prefix.as_name());
    for time in [None, Some(1_700_000_000_000)] {
        let buffer = &mut [0; 200];
        let interest = parse_interest(command.emit(7, time, buffer).unwrap());
        let expected = "/localhop/nfd/rib/unregister/h%08%07%06%08%04farm";
        assert_eq!(interest.name_without_digest().to_string(), expected);
        assert_eq!(Command::parse(interest.name), Ok(command));
        let signature = interest.signature().unwrap();
        assert!(signature.is_valid_digest() && signature.info.nonce.is_some());
        assert_eq!(signature.info.time_ms, time);
    }
}

#[test]
fn both_forms_of_command_get_a_response_with_every_default_spelt_out() {
    for command in [register("/farm"), hex(OLD_FORM)] {
        let mut bench = empty();
        let reply = bench.send(UP, &command).remove(0).1;
        let expected = "651d 6601c8 67024f4b 6814 070608046661726d 690103 6f0100 6a0100 6c0101";
        assert_eq!(Data::parse(&reply).unwrap().content, hex(expected));
        assert_eq!(faces(&bench.send(A, &interest("/farm/1", 1))), [UP]);
    }
}

#[test]
fn the_longest_prefix_is_used() {
    let mut bench = empty();
    for (face, prefix) in [(UP, "/n1/1"), (OTHER, "/n1"), (B, "/")] {
        bench.send(face, &register(prefix));
    }
    for (uri, face) in [("/n1/1/x", UP), ("/n1/10", OTHER), ("/n10/1", B)] {
        assert_eq!(faces(&bench.send(A, &interest(uri, 1))), [face]);
    }
}

#[test]
fn faces_that_share_a_prefix_reach_the_default_route_and_each_others_longer_prefixes() {
    let mut bench = empty();
    for (face, prefix) in [(A, "/lora"), (B, "/lora"), (B, "/lora/n1")] {
        bench.send(face, &register(prefix));
    }
    assert_eq!(faces(&bench.send(A, &interest("/lora/sink/0", 1))), [B]);
    bench.route("/", UP);
    for (from, uri, to) in [
        (A, "/lora/sink/1", UP),
        (B, "/lora/sink/2", UP),
        (A, "/lora/n1/temp", B),
        (UP, "/lora/n2/temp", B),
    ] {
        assert_eq!(faces(&bench.send(from, &interest(uri, 1))), [to], "{uri}");
    }
}

#[test]
fn a_prefix_that_moves_has_one_route_to_the_live_face() {
    let mut bench = empty();
    for (nonce, face) in [(1, UP), (2, OTHER), (3, UP)] {
        assert_eq!(
            status_of(&mut bench, face, &register("/lora/n1")),
            status::OK
        );
        assert_eq!(routes(&bench), [("/lora/n1".into(), face)]);
        // Also while an Interest for the same name waits at the old face.
        assert_eq!(
            faces(&bench.send(A, &interest("/lora/n1/temp/0", nonce))),
            [face]
        );
    }
    let withdraw = command(Scope::Localhost, Verb::Unregister, "/lora/n1", |_| {});
    assert_eq!(status_of(&mut bench, OTHER, &withdraw), status::OK);
    assert_eq!(routes(&bench), [("/lora/n1".into(), UP)]);
    bench.router.remove_face(UP);
    assert_eq!(routes(&bench), []);
}

#[test]
fn a_dearer_route_stands_by_until_the_cheaper_one_expires() {
    let mut bench = empty();
    let brief = register_with("/a", |p| p.expiry = Some(secs(10)));
    bench.send(UP, &brief);
    bench.send(OTHER, &register_with("/a", |p| p.cost = Some(5)));
    bench.run_until(5000);
    bench.send(UP, &brief);
    for (at, face) in [(14_999, UP), (15_000, OTHER)] {
        bench.run_until(at);
        assert_eq!(routes(&bench), [("/a".into(), face)]);
    }
}

#[test]
fn a_remote_face_registers_only_if_allowed_and_only_for_itself() {
    let mut bench = empty();
    let by_hop = |face| command(Scope::Localhop, Verb::Register, "/a", |p| p.face = face);
    assert_eq!(bench.send(REMOTE, &register("/a")), []);
    assert_eq!(
        status_of(&mut bench, REMOTE, &by_hop(None)),
        status::REFUSED
    );
    let mut trusted = FaceConfig::REMOTE;
    trusted.may_register = true;
    bench.router.add_face(REMOTE, trusted);
    assert_eq!(
        status_of(&mut bench, REMOTE, &by_hop(Some(1))),
        status::REFUSED
    );
    assert_eq!(routes(&bench), []);
    assert_eq!(status_of(&mut bench, REMOTE, &by_hop(None)), status::OK);
    assert_eq!(status_of(&mut bench, A, &by_hop(Some(2))), status::OK);
    assert_eq!(routes(&bench), [("/a".into(), B)]);
}

#[test]
fn a_bad_command_is_answered_with_its_status() {
    let mut bench = empty();
    for (wire, code) in [
        (
            interest("/localhost/nfd/faces/list", 1),
            status::UNSUPPORTED,
        ),
        (
            interest("/localhost/nfd/rib/register", 1),
            status::MALFORMED,
        ),
        (register_with("/a", |p| p.prefix = None), status::MALFORMED),
        (register(&"/a".repeat(86)), status::MALFORMED),
        (
            register_with("/a", |p| p.face = Some(99)),
            status::NO_SUCH_FACE,
        ),
    ] {
        assert_eq!(status_of(&mut bench, A, &wire), code);
    }
    assert_eq!(bench.router.command_counters().commands_refused, 5);
    assert_eq!(routes(&bench), []);
}

#[test]
fn a_full_route_table_refuses_new_routes_but_renews_old_ones() {
    let mut fib = Fib::new();
    let mut insert = |n: usize| fib.insert(name(&format!("/{n}")).as_name(), Route::to(UP));
    assert!((0..Fib::MAX_ROUTES).all(&mut insert));
    assert!(!insert(Fib::MAX_ROUTES) && insert(0));
}
