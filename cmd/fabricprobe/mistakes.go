package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"fabricprobe/cmd/fabricprobe/internal/site"
	"fabricprobe/internal/atomicfile"
	"fabricprobe/internal/lists"
)

// refuseMistakes catches command lines that parse, but would write a file that nobody meant.
func refuseMistakes(cmd *cobra.Command, args []string) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if next, found := lists.Find(flagValues(flag), func(value string) bool { return isFlag(cmd, value) }); found {
			err = fmt.Errorf("--%s needs a value, and is followed by %s", flag.Name, next)
		}
	})
	protectInputs(cmd, args)
	return cmp.Or(err, refuseOverwrite(namedFiles(cmd, args)))
}

// protectInputs covers the files that no flag names: standard input, the settings, and a wrapped job's program and arguments.
func protectInputs(cmd *cobra.Command, args []string) {
	protect := func(what string, paths ...string) {
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil {
				atomicfile.Protect(info, what)
			}
		}
	}
	protect("standard input", "/proc/self/fd/0")
	protect("the site file", site.DefaultPath)
	protect("one of the job's files of settings", "/etc/nccl.conf", os.Getenv("NCCL_CONF_FILE"), os.Getenv("NCCL_TOPO_FILE"))
	if strings.Contains(cmd.Use, "CMD") && len(args) > 0 {
		program, _ := exec.LookPath(args[0])
		protect("named in the job's command", append(strings.Fields(strings.Join(args, " ")), append(args, program)...)...)
	}
}

func flagValues(flag *pflag.Flag) []string {
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		return list.GetSlice()
	}
	return []string{flag.Value.String()}
}

func isFlag(cmd *cobra.Command, word string) bool {
	if long, ok := strings.CutPrefix(word, "--"); ok {
		name, _, _ := strings.Cut(long, "=")
		return long == "" || cmd.Flags().Lookup(name) != nil
	}
	return len(word) == 2 && word[0] == '-' && cmd.Flags().ShorthandLookup(word[1:]) != nil
}

// namedFile is a path on the command line, and the flag or argument that gave it.
type namedFile struct{ role, path string }

// argumentsAreFiles annotates a command that reads the files its arguments name.
const argumentsAreFiles = "arguments-are-files"

func namedFiles(cmd *cobra.Command, args []string) (files []namedFile) {
	flags := []string{"output", "save", "since", "from", "like", "baseline", "topology", "config", "token-file", "termination-log"}
	for _, name := range flags {
		flag := cmd.Flags().Lookup(name)
		if flag == nil || !flag.Changed {
			continue
		}
		for _, path := range flagValues(flag) {
			if expanded, err := expandHost(path); err == nil {
				path = expanded
			}
			files = append(files, namedFile{"--" + name, path})
		}
	}
	if _, ok := cmd.Annotations[argumentsAreFiles]; ok {
		for _, path := range args {
			files = append(files, namedFile{"the input", path})
		}
	}
	return slices.DeleteFunc(files, func(file namedFile) bool { return slices.Contains([]string{"", "-", os.DevNull}, file.path) })
}

// refuseOverwrite lets --save replace the file of --since alone, which is how a node is followed from run to run.
func refuseOverwrite(files []namedFile) error {
	for _, written := range files {
		if !slices.Contains([]string{"--output", "--save", "--termination-log"}, written.role) {
			continue
		}
		for _, other := range files {
			allowed := other.role == written.role || written.role == "--save" && other.role == "--since"
			if !allowed && sameFile(written.path, other.path) {
				return fmt.Errorf("%s would replace %s, which is also %s: name another file", written.role, other.path, other.role)
			}
		}
	}
	return nil
}

// sameFile also holds for two names of a file that is yet to be made.
func sameFile(a, b string) bool {
	same := func(a, b string) bool {
		first, firstErr := os.Stat(a)
		second, secondErr := os.Stat(b)
		return firstErr == nil && secondErr == nil && os.SameFile(first, second)
	}
	return same(a, b) || filepath.Base(a) == filepath.Base(b) && same(filepath.Dir(a), filepath.Dir(b))
}

// notBlank names the flags that refuse an unset shell variable, which would quietly mean "not given".
type notBlank []string

func (names notBlank) check(cmd *cobra.Command) error {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == flag.DefValue {
			return fmt.Errorf("--%s cannot be %q", name, flag.DefValue)
		}
	}
	return nil
}
