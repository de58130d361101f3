//! Ignition and cloud-config on lab hosts.
