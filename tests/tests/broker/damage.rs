//! A store that is damaged, or whose disk is full.
