package wire

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
)

// greeting opens the far end's standard output. Whatever comes before it is a login banner.
const greeting = "\x00fabricprobe peer\n"

const maxBannerBytes = 1 << 20

// Greet tells the caller that the far end has started.
func Greet(to io.Writer) error {
	_, err := io.WriteString(to, greeting)
	return err
}

// AwaitGreeting reads up to and including the greeting, and returns what came before it.
func AwaitGreeting(from *bufio.Reader) (banner []byte, err error) {
	for len(banner) < maxBannerBytes {
		b, err := from.ReadByte()
		if err != nil {
			return banner, hangUpOr(err)
		}
		banner = append(banner, b)
		if before, found := bytes.CutSuffix(banner, []byte(greeting)); found {
			return before, nil
		}
	}
	return banner, fmt.Errorf("more than %d MiB of other output came first", maxBannerBytes>>20)
}
