//go:build manual

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// The build tag keeps this command, and the Markdown renderer behind it, out of what users run.
func init() { commands = append(commands, newManualCommand) }

func newManualCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:    "write-manual SHARE",
		Short:  "Write man pages and shell completion, laid out as in /usr/share",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return errors.Join(writeCompletion(cmd.Root(), args[0]), writeManPages(cmd.Root(), filepath.Join(args[0], "man/man1")))
		},
	}
}

func writeCompletion(root *cobra.Command, share string) error {
	for name, write := range map[string]func(string) error{
		"bash-completion/completions/fabricprobe":    func(path string) error { return root.GenBashCompletionFileV2(path, true) },
		"fish/vendor_completions.d/fabricprobe.fish": func(path string) error { return root.GenFishCompletionFile(path, true) },
		"zsh/site-functions/_fabricprobe":            root.GenZshCompletionFile,
	} {
		path := filepath.Join(share, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := write(path); err != nil {
			return err
		}
	}
	return nil
}

const rootSections = `
# ENVIRONMENT
**FABRICPROBE_TOKEN**
: The secret that pair, serve and fleet share.

**NO_COLOR**
: Turns colour off.

# FILES
**/etc/fabricprobe.toml**
: Accepted findings, the fabric ports, and the expected GPU and port counts.

**/usr/share/doc/fabricprobe**
: The manual, examples and third-party notices. Start with docs/symptoms.md.
`

// markdown escapes what cobra's renderer would take for markup.
var markdown = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`)

// description is a command's page down to its examples, as Markdown.
func description(cmd *cobra.Command) string {
	var page strings.Builder
	fmt.Fprintf(&page, "%s\n", markdown.Replace(cmp.Or(cmd.Long, cmd.Short)))
	for _, section := range commandSections(cmd) {
		fmt.Fprintf(&page, "\n## %s\n", section.title)
		for _, sub := range section.commands {
			fmt.Fprintf(&page, "**%s**\n: %s\n\n", sub.Name(), sub.Short)
		}
	}
	for _, section := range flagSections(cmd) {
		fmt.Fprintf(&page, "\n# %s\n", strings.ToUpper(section.title))
		section.flags.VisitAll(func(flag *pflag.Flag) {
			// pflag knows how to name the value, and which defaults are worth telling.
			var alone pflag.FlagSet
			alone.AddFlag(flag)
			if name, usage, ok := strings.Cut(strings.TrimSpace(alone.FlagUsages()), "   "); ok {
				fmt.Fprintf(&page, "**%s**\n: %s\n\n", markdown.Replace(name), markdown.Replace(strings.TrimSpace(usage)))
			}
		})
	}
	return page.String()
}

func writeManPages(root *cobra.Command, folder string) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	root.DisableAutoGenTag = true
	all := append(slices.Clone(root.Commands()), root)
	for _, cmd := range all {
		if cmd.Name() == "completion" {
			cmd.Hidden = true // The packages install what it prints.
		}
		cmd.Use, cmd.Long = markdown.Replace(cmd.Use), description(cmd)
		cmd.Example = strings.TrimSpace(strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n"))
	}
	root.Long += rootSections
	// cobra would list the flags again, without the names of their values.
	for _, cmd := range all {
		cmd.InitDefaultHelpFlag()
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	}
	return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "fabricprobe " + version, Manual: "fabricprobe manual"}, folder)
}
