//! The scripts' set-up on other distributions, with a stand-in for everything that it would ask or change.

use std::process::Command;

use scx_tests::Output;
use scx_tests::prelude::*;

use crate::CHECKOUT;

/// Runs `line` on a bare machine whose os-release has these `ID` and `ID_LIKE`, and whose apt offers `clangs`.
fn on([id, like]: [&str; 2], clangs: &str, line: &str) -> Result<Output> {
    let script = format!(
        r#". scripts/lib/all.sh
        os_release() {{ case $1 in ID) echo '{id}' ;; ID_LIKE) echo '{like}' ;; esac; }}
        is_met() {{ false; }}
        apt-cache() {{ printf 'clang-%s\n' {clangs} tidy; }}
        quietly() {{ "$@"; }}
        as_root() {{ echo "$*"; }}
        {line}"#
    );
    let mut bash = Command::new("bash");
    Output::of(
        bash.args(["-c", &script])
            .current_dir(CHECKOUT)
            .env_remove("DEBIAN_MIRROR"),
    )
}

const BUILD: &str = r#"ensure_packages "${BUILD_NEEDS[@]}""#;
const UBUNTU: [&str; 2] = ["ubuntu", "debian"];

#[test]
fn debians_relatives_install_a_clang_that_they_have() -> Result<()> {
    for (release, clangs, chosen) in [
        (["debian", ""], "14 16 19", 19),
        (UBUNTU, "14 17 18", 18),
        (["linuxmint", "ubuntu debian"], "18 19 20", 19),
        (["elementary", "ubuntu"], "21 22", 21),
    ] {
        let done = on(release, clangs, BUILD)?.success()?;
        let wanted = format!(" clang-{chosen} llvm-{chosen} libclang-{chosen}-dev libelf-dev ");
        ensure!(
            done.contains("apt-get install") && done.contains(&wanted),
            "{done}"
        );
    }
    Ok(())
}

#[test]
fn nothing_is_installed_where_clang_is_too_old() -> Result<()> {
    let refusal = on(UBUNTU, "11 14 15", BUILD)?;
    ensure!(
        refusal.code == Some(1) && !refusal.stdout.contains("install"),
        "{refusal:?}"
    );
    ensure!(
        refusal.stderr.contains("no clang 18 or later"),
        "{refusal:?}"
    );
    Ok(())
}

#[test]
fn others_are_told_what_is_missing_in_their_own_words() -> Result<()> {
    let fedora = "dnf install gcc make pkgconf-pkg-config clang llvm clang-devel elfutils-libelf-devel zlib-devel\n";
    for (release, advice) in [
        (["fedora", ""], fedora),
        (["rocky", "rhel centos fedora"], fedora),
        (
            ["opensuse-tumbleweed", "opensuse suse"],
            "zypper install gcc make pkgconf-pkg-config clang llvm clang-devel libelf-devel zlib-devel\n",
        ),
        (
            ["cachyos", "arch"],
            "pacman -S --needed gcc make pkgconf clang llvm libelf zlib\n",
        ),
        (
            ["gentoo", ""],
            "what Debian calls: gcc make pkg-config clang-19 ",
        ),
    ] {
        let refusal = on(release, "19", BUILD)?;
        ensure!(
            refusal.code == Some(1) && refusal.stdout.is_empty(),
            "{refusal:?}"
        );
        ensure!(refusal.stderr.contains(advice), "{refusal:?}");
    }
    Ok(())
}

#[test]
fn a_relative_finds_debians_archive_outside_its_own_sources() -> Result<()> {
    let mirror = |setting: &str| {
        let template = r"APT_TEMPLATE=/dev/stdin; ensure_packages() { :; }
            exec < <(printf 'BaseURI: %s\n' http://security.example/ http://main.example/debian/);";
        on(
            ["kali", "debian"],
            "19",
            &format!("{template} {setting} debian_mirror"),
        )?
        .success()
    };
    ensure!(mirror("")? == "http://main.example/debian/\n");
    ensure!(mirror("DEBIAN_MIRROR=http://mine.example")? == "http://mine.example\n");
    Ok(())
}
