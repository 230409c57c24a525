# The files are ready: rpmbuild is not to strip, compile or relink them.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm

Name: hpc-exporter
Version: %{our_version}
Release: 1
Summary: Prometheus metrics and reports for HPC batch schedulers
License: Unspecified; for the bundled software see THIRD-PARTY-NOTICES
# Otherwise the bundled OpenSSL and SQLite would be offered to other packages.
AutoReqProv: no
Requires: libc.so.6(GLIBC_2.28)(64bit), libgcc_s.so.1()(64bit)
Requires(post): /usr/sbin/useradd, /usr/bin/setpriv
Recommends: ca-certificates, tzdata

%description
One daemon on a head node that shows who uses, wastes and pays for a cluster.
It brings its own Python, and comes with alert rules and Grafana dashboards.

%install
cp -a "%{our_root}/." "%{buildroot}"

%post -p /bin/bash -f %{_topdir}/post

%preun -p /bin/bash -f %{_topdir}/preun

%postun -p /bin/bash -f %{_topdir}/postun

%files
%defattr(-,root,root,-)
/usr/bin/hpc-exporter
/usr/lib/hpc-exporter
/usr/lib/systemd/system/hpc-exporter.service
/usr/share/hpc-exporter
/usr/share/bash-completion/completions/hpc-exporter
%doc /usr/share/doc/hpc-exporter
%doc /usr/share/man/man1/hpc-exporter.1.gz
