package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fabricprobe/internal/decode"
	"fabricprobe/probe"
)

// durationFlag is a positive time. A bare number is seconds, as in perftest.
type durationFlag time.Duration

func (d *durationFlag) Type() string { return "TIME" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *durationFlag) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	value, err := time.ParseDuration(text)
	if err != nil || value <= 0 {
		return errors.New("want a time above zero, such as 2 or 500ms")
	}
	*d = durationFlag(value)
	return nil
}

// choiceFlag is one word of a fixed list.
type choiceFlag struct {
	value   *string
	choices []string
}

// addChoiceFlag adds a flag whose default is the first choice.
func addChoiceFlag(cmd *cobra.Command, value *string, name, usage string, choices ...string) {
	*value = choices[0]
	cmd.Flags().Var(choiceFlag{value, choices}, name, strings.Join(choices, "|")+": "+usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}

func (choiceFlag) Type() string     { return "WORD" }
func (c choiceFlag) String() string { return *c.value }

func (c choiceFlag) Set(text string) error {
	if !slices.Contains(c.choices, text) {
		return fmt.Errorf("want one of %s", strings.Join(c.choices, ", "))
	}
	*c.value = text
	return nil
}

// countFlag is a whole number above zero. It stays zero, for "pick one", unless the flag is given.
type countFlag[T int | uint64] struct{ value *T }

func (countFlag[T]) Type() string     { return "N" }
func (c countFlag[T]) String() string { return blankIfZero(c.value) }

func (c countFlag[T]) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 62)
	if err != nil || n == 0 {
		return errors.New("want a whole number above zero")
	}
	*c.value = T(n)
	return nil
}

func blankIfZero[T int | uint64](value *T) string {
	if value == nil || *value == 0 {
		return ""
	}
	return fmt.Sprint(*value)
}

// indexFlag is a whole number from zero up. It stays nil unless the flag is given.
type indexFlag struct{ value **int }

func (indexFlag) Type() string     { return "N" }
func (i indexFlag) String() string { return blankIfZero(*i.value) }

func (i indexFlag) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return errors.New("want a whole number from 0 up")
	}
	*i.value = new(int(n))
	return nil
}

// sizeFlag is a number of bytes. K, M and G are powers of 1024, as in perftest.
type sizeFlag int

func (*sizeFlag) Type() string     { return "BYTES" }
func (s *sizeFlag) String() string { return blankIfZero((*int)(s)) }

func (s *sizeFlag) Set(text string) error {
	digits := strings.TrimRight(text, "KMGkmgiBb ")
	shifts := map[string]int{"": 0, "B": 0, "K": 10, "KIB": 10, "M": 20, "MIB": 20, "G": 30, "GIB": 30}
	shift, known := shifts[strings.ToUpper(strings.TrimSpace(text[len(digits):]))]
	n, err := strconv.ParseUint(digits, 10, 32)
	if err != nil || !known || n == 0 {
		return errors.New("want a size above zero, such as 4096, 64K or 1MiB")
	}
	*s = sizeFlag(n << shift)
	return nil
}

// addFabricFlag adds --fabric. Without it, ports become the site file's before the command runs.
func addFabricFlag(cmd *cobra.Command, ports *[]string) {
	cmd.Flags().StringSliceVar(ports, "fabric", nil, "the `LIST` of ports that jobs use, such as mlx5_0,mlx5_1:1")
}

func addMemoryFlag(cmd *cobra.Command, choice *string) {
	addChoiceFlag(cmd, choice, "memory", "where the buffers are; auto tests the host's, then a free GPU's",
		"auto", string(probe.HostMemory), string(probe.GPUMemory))
}

// chosenMemory is empty for auto.
func chosenMemory(choice string) probe.Memory {
	if choice == "auto" {
		return ""
	}
	return probe.Memory(choice)
}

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
