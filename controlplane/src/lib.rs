//! Drives P4 switches. Knows switches, not queries.
