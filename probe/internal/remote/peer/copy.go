package peer

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	_ "embed"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"fabricprobe/probe/internal/remote/wire"
)

// copyLimit is how long the binary may take to arrive, beyond the time for a login.
const copyLimit = 4 * time.Minute

// receiver takes the binary at the far end. It goes to a shell's standard input, so no login shell or launcher reads its words.
//
//go:embed receive.sh
var receiver string

// parcel is a binary to send.
type parcel struct {
	content []byte
	script  string
}

func newParcel(command Command) (*parcel, error) {
	content, err := os.ReadFile(command.Copy)
	if err != nil {
		return nil, fmt.Errorf("the binary to copy: %w", err)
	}
	binary, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return nil, fmt.Errorf("the binary to copy, %s, is no Linux program", command.Copy)
	}
	cpu := map[elf.Machine]string{elf.EM_X86_64: "x86_64", elf.EM_AARCH64: "aarch64"}[binary.Machine]
	if cpu == "" {
		return nil, fmt.Errorf("the binary to copy, %s, is for neither amd64 nor arm64", command.Copy)
	}
	var greeting, ready strings.Builder
	_ = wire.Greet(&greeting)
	for _, b := range []byte(greeting.String()) {
		fmt.Fprintf(&ready, `\%03o`, b)
	}
	words := append([]string{
		"receive", "Linux " + cpu, fmt.Sprint(len(content)), fmt.Sprintf("%x", sha256.Sum256(content)), command.Program, ready.String(),
	}, command.arguments()...)
	return &parcel{content, receiver + shellescape.QuoteCommand(words) + "\n"}, nil
}

// send holds the binary back until the shell has read its script, and has a place for it. It returns what the shell printed.
// A write that fails is no error here: the far end has gone, and its last words say why.
func (p *parcel) send(c *child) (banner []byte, err error) {
	_, _ = io.WriteString(c, p.script)
	if banner, err = wire.AwaitGreeting(c.Reader); err == nil {
		_, _ = c.Write(p.content)
	}
	return banner, err
}

// explainCopy words the failures that only a copy has, or returns nil.
func explainCopy(said string, status int) error {
	switch {
	case strings.HasPrefix(said, "fabricprobe: "):
		return nil
	case strings.Contains(said, "GLIBC_"):
		return fmt.Errorf("the glibc there is older than this build needs: use a release, which runs on 2.28 (it said: %s)", said)
	case strings.Contains(said, "/proc/self/fd/"):
		return fmt.Errorf("the copy arrived, and cannot run there: that takes glibc, and a folder without noexec (it said: %s)", said)
	case status == notFound || strings.Contains(said, `"sh"`):
		return fmt.Errorf("--copy needs sh at the far end (it said: %s)", said)
	}
	return nil
}
