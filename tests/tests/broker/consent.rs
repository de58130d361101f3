//! What is not done unasked.
