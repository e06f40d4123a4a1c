package lab

import (
	"os"
	"path/filepath"
	"testing"

	"fabricprobe/internal/safetext"
	"fabricprobe/test/lab/internal/control"
)

// The cheapest key exchange, cipher and server settings, since every instruction is emulated.
const startSSHD = `
cat >/etc/ssh/ssh_config <<-END
	IdentityFile ~/.ssh/key
	GlobalKnownHostsFile /run/known_hosts
	BatchMode yes
	KexAlgorithms curve25519-sha256
	Ciphers chacha20-poly1305@openssh.com
END
cat >/run/sshd_config <<-END
	HostKey $HOME/.ssh/key
	AuthorizedKeysFile $keys/key.pub
	AuthenticationMethods publickey
	StrictModes no
	SetEnv PATH=$PATH
END
echo "* $(<"$keys/key.pub")" >/run/known_hosts
install -D -m 600 "$keys/key" ~/.ssh/key
install -D -m 600 -o ` + control.User + ` "$keys/key" ~` + control.User + `/.ssh/key
mkdir -p /run/sshd
/usr/sbin/sshd -r -f /run/sshd_config -E /run/sshd.log
`

// StartSSH starts sshd in every guest with a fresh key, so that "ssh n2 COMMAND" works as root and as User.
func (l *Lab) StartSSH(tb testing.TB) {
	tb.Helper()
	keys := filepath.Join(l.Dir, "ssh")
	if err := os.Mkdir(keys, 0o755); err != nil {
		tb.Fatal(err)
	}
	if _, err := output(keys, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", "key"); err != nil {
		tb.Fatal(err)
	}
	l.RunAll(tb, "keys="+safetext.Shell(keys)+startSSHD+waitListeningScript(22))
}
