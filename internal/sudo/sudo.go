// Package sudo explains errors that come from sudo's resetting of the environment.
package sudo

import (
	"fmt"
	"os"
)

// Explain adds advice to an error if this process runs under sudo.
func Explain(err error, advice string) error {
	if os.Getenv("SUDO_UID") == "" {
		return err
	}
	return fmt.Errorf("%w. %s", err, advice)
}

// DropsSecret is the advice for a missing secret.
const DropsSecret = "sudo drops the variable, unless given --preserve-env=FABRICPROBE_TOKEN"
