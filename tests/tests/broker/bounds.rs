//! What must not grow for ever, and requests that must not harm the others.
