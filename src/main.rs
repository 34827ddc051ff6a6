fn main() -> std::process::ExitCode {
    p4cep::with_deep_stack(p4cep::cli::main)
}
