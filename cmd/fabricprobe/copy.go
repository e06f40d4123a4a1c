package main

import (
	"strconv"

	"github.com/spf13/cobra"
)

// addCopyFlag adds --copy, which sets binary to the path of this very program.
func addCopyFlag(cmd *cobra.Command, binary *string) {
	const usage = "send this binary to the far end, run it there and remove it; --remote-path then names the folder"
	cmd.Flags().BoolFunc("copy", usage, func(value string) error {
		wanted, err := strconv.ParseBool(value)
		*binary = ""
		if wanted {
			*binary = "/proc/self/exe"
		}
		return err
	})
}
