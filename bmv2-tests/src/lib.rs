//! Tests on the real p4c, BMv2 and Mininet.
