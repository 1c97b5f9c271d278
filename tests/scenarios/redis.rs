//! Redis in a guest. Debian's package of the server would start one on the host, so guests get the
//! same program under another of its names.

use scx_tests::prelude::*;

/// What a scenario needs.
pub const PROGRAM: &str = "redis-check-rdb";

/// Makes it `redis-server`.
pub fn install(g: &Guest) -> Result<()> {
    g.sh(&format!("ln -sf {PROGRAM} /usr/bin/redis-server"))
        .map(drop)
}
