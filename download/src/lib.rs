//! Downloads over HTTP and HTTPS.
