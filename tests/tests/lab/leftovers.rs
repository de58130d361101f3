//! What a reset and a rollout must leave as they found it.
