name: fabricprobe
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: 1
section: admin
maintainer: ${MAINTAINER}
description: |-
  find out why a multi-node GPU job hangs or runs slowly
  fabricprobe reads PCIe, RDMA ports and GPUs, drives its own RDMA writes
  between nodes, and audits CPU binding from the kernel. It names the faulty
  part, shows the evidence and prints the fix.

# libibverbs loads at run time, and a vendor's stack may provide it under another name, so it is not required.
overrides:
  deb:
    depends: [libc6 (>= 2.28)]
    recommends: [libibverbs1, ibverbs-providers]
  rpm:
    depends: [glibc >= 2.28]
    recommends: [libibverbs]
rpm:
  group: Applications/System
  buildhost: localhost

scripts:
  preremove: deploy/package/preremove

contents:
  - {expand: true, src: "${TREE}/bin/*", dst: /usr/bin/}
  - {expand: true, src: "${TREE}/sbin/*", dst: /usr/sbin/}
  - {expand: true, src: "${TREE}/lib/systemd/system/*", dst: /usr/lib/systemd/system/}
  - {expand: true, src: "${TREE}/share/man/man1/*", dst: /usr/share/man/man1/}
  - {expand: true, src: "${TREE}/share/doc/fabricprobe", dst: /usr/share/doc/fabricprobe, type: tree}
  # Minimal images leave out all documents but these.
  - {expand: true, src: "${TREE}/share/doc/fabricprobe/THIRD-PARTY-NOTICES", dst: /usr/share/doc/fabricprobe/copyright, packager: deb}
  - {dst: /usr/share/licenses/fabricprobe, type: dir, packager: rpm, file_info: {mode: 0755}}
  - {expand: true, src: "${TREE}/share/doc/fabricprobe/THIRD-PARTY-NOTICES", dst: /usr/share/licenses/fabricprobe/THIRD-PARTY-NOTICES, type: license, packager: rpm}

  - {expand: true, src: "${TREE}/share/bash-completion/completions/*", dst: /usr/share/bash-completion/completions/}
  - {expand: true, src: "${TREE}/share/fish/vendor_completions.d/*", dst: /usr/share/fish/vendor_completions.d/}
  - {expand: true, src: "${TREE}/share/zsh/site-functions/*", dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {expand: true, src: "${TREE}/share/zsh/site-functions/*", dst: /usr/share/zsh/site-functions/, packager: rpm}
  - {src: deploy/fabricprobe.default, dst: /etc/default/fabricprobe, type: config|noreplace, file_info: {mode: 0644}}
  - {src: deploy/fabricprobe.toml, dst: /etc/fabricprobe.toml, type: config|noreplace, file_info: {mode: 0644}}
