package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"fabricprobe/internal/decode"

	"github.com/spf13/cobra"
)

// secretVariable holds the shared secret. It is never a flag's value, which any user could read in ps.
const secretVariable = "FABRICPROBE_TOKEN"

const maxSecretBytes = 4096

func addSecretFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "token-file", "", "read the shared secret from `FILE` instead of $"+secretVariable)
}

// readSecret returns the secret in the file, or else in the environment, or "" if there is none.
func readSecret(path string) (string, error) {
	if path == "" {
		return strings.TrimSpace(os.Getenv(secretVariable)), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	defer file.Close()
	data, err := decode.ReadAll(file, 0, maxSecretBytes)
	secret := strings.TrimSpace(string(data))
	switch {
	case errors.Is(err, decode.ErrTooLarge):
		return "", fmt.Errorf("--token-file: %s is longer than %d bytes", path, maxSecretBytes)
	case err != nil:
		return "", fmt.Errorf("--token-file: %w", err)
	case secret == "":
		return "", fmt.Errorf("--token-file: %s is empty", path)
	}
	return secret, nil
}
