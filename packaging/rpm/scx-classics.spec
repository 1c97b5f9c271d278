# `scripts/package --rpm` builds this from a checkout. Cargo fetches the crates of Cargo.lock, unless
# its own configuration points it to vendored ones.
%{!?_vpath_builddir:%global _vpath_builddir build}
%global debug_package %{nil}
# Other flags would make cargo compile everything in a checkout again.
%undefine _auto_set_build_flags
# Debian's rpm cannot run its own script for this, so the manual is compressed below.
%global __brp_compress %{nil}

# rpm has no diversions, so this stands in for one. Upstream's scx has a scx_eevdf too, in bin or in sbin;
# while we are installed it is scx_eevdf.upstream. We do not own our link, so no files conflict.
%global upstream_paths /usr/bin/scx_eevdf /usr/sbin/scx_eevdf
%global claim_name %{expand:
for path in %{upstream_paths}; do
	if [ -f $path ] && [ ! -L $path ]; then mv -f $path $path.upstream; fi
	if [ -e $path.upstream ] || [ $path = /usr/bin/scx_eevdf ]; then
		ln -sfn ../libexec/scx-classics/scx_eevdf $path
	fi
done
}

Name:           scx-classics
Version:        0.1.0
Release:        1%{?dist}
Summary:        Five classic CPU schedulers for sched_ext, with an A/B tester
# Linked statically with libbpf and with the Rust crates of Cargo.lock, whose licences deny.toml names.
License:        GPL-2.0-only
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64
BuildRequires:  meson >= 1.0, cargo >= 1.91, clang >= 18, clang-devel, llvm, gcc, make
BuildRequires:  pkgconfig(libelf), pkgconfig(zlib)
Recommends:     curl, ca-certificates
Suggests:       stress-ng, ansible-core

%description
EEVDF, ULE, 4BSD, MuQSS and FDL as schedulers that load at run time and are
tuned live, scx_ab to compare them on a running host, and scx_bench to measure
them on an idle one. They need Linux 6.12 or later built with sched_ext.

Installing this package starts nothing.

%prep
%autosetup

%build
meson setup --prefix /usr %{?cargo_target_dir:'-Dcargo_target_dir=%{cargo_target_dir}'} '%{_vpath_builddir}'
meson compile -C '%{_vpath_builddir}'

%install
meson install --quiet --no-rebuild -C '%{_vpath_builddir}' --destdir '%{buildroot}'
rm '%{buildroot}/usr/bin/scx_eevdf'
gzip -9n '%{buildroot}'/usr/share/man/man1/*
install -D -m 644 -t '%{buildroot}/usr/share/licenses/%{name}' LICENSE

%post
%{claim_name}

%filetriggerin -- %{upstream_paths}
%{claim_name}

# Removing upstream's package, unlike upgrading it, takes our link in place of its program.
%filetriggerpostun -- %{upstream_paths}
for path in %{upstream_paths}; do
	[ -e $path ] || rm -f $path.upstream
done
%{claim_name}

%postun
if [ "$1" = 0 ]; then
	rm -f /usr/bin/scx_eevdf
	for path in %{upstream_paths}; do
		if [ -e $path.upstream ]; then mv -f $path.upstream $path; fi
	done
fi

%files
%license /usr/share/licenses/%{name}
%doc /usr/share/doc/%{name}
/usr/bin/scx*
/usr/libexec/%{name}
/usr/lib/systemd/system/scx-classics*
/usr/share/%{name}
/usr/share/man/man1/scx*
/usr/share/bash-completion/completions/scx*
/usr/share/fish/vendor_completions.d/scx*
/usr/share/zsh/site-functions/_scx*
