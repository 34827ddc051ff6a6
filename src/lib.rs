//! The p4cep compiler.
