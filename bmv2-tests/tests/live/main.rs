//! The commands that operate running switches, as users run them. Each test has a network of its own.

/// Makes a test for each protocol from a function that takes a `Lab` and the protocol.
macro_rules! over_both_protocols {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use p4cep_controlplane::Protocol;

            #[test]
            fn thrift() {
                crate::lab::Lab::with(&["simple_switch"], |lab| super::$test(lab, Protocol::Thrift));
            }

            #[test]
            fn p4runtime() {
                crate::lab::Lab::with(&["simple_switch_grpc"], |lab| super::$test(lab, Protocol::P4Runtime));
            }
        }
    )*};
}

mod chip;
mod lab;
mod loading;
mod other_hosts;
mod released;
mod replaying;
mod second_replay;
mod silence;
mod stopping;
mod traffic;
mod watching;
