// Package site reads the site file, which holds what is true of every node of a cluster.
package site

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"

	"github.com/BurntSushi/toml"

	"fabricprobe/internal/decode"
)

// DefaultPath is read when no file is named. It need not exist.
const DefaultPath = "/etc/fabricprobe.toml"

const maxBytes, maxNesting = 1 << 20, 64

var (
	stringsAndComments = regexp.MustCompile(`(?s)""".*?"""|'''.*?'''|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#[^\n]*`)
	nesting            = regexp.MustCompile(`[.[{]`)
)

// File is the content of a site file.
type File struct {
	// Ignore holds RULE[:SUBJECT] entries, as --ignore takes them.
	Ignore []string `toml:"ignore"`
	// Fabric names the ports that jobs are meant to use, as --fabric takes them.
	Fabric []string `toml:"fabric"`
	Expect Expect   `toml:"expect"`
}

// Expect holds the counts that a healthy node has. Nil means no expectation.
type Expect struct {
	GPUs  *int `toml:"gpus"`
	Ports *int `toml:"ports"`
}

// Load reads the file at path, or the default one if path is empty.
func Load(path string) (File, error) {
	f, err := os.Open(cmp.Or(path, DefaultPath))
	if path == "" && errors.Is(err, fs.ErrNotExist) {
		return File{}, nil
	}
	if err != nil {
		return File{}, fmt.Errorf("site file: %w", err)
	}
	defer f.Close()
	file, err := parse(f)
	if err != nil {
		return File{}, fmt.Errorf("site file %s: %w", f.Name(), err)
	}
	return file, nil
}

func parse(from io.Reader) (File, error) {
	data, err := decode.ReadAll(from, 0, maxBytes)
	if errors.Is(err, decode.ErrTooLarge) {
		return File{}, errors.New("larger than 1 MiB")
	}
	if err != nil {
		return File{}, err
	}
	// The parser's time and memory grow with the square of a key's depth.
	if syntax := stringsAndComments.ReplaceAllString(string(data), ""); len(nesting.FindAllString(syntax, maxNesting+1)) > maxNesting {
		return File{}, fmt.Errorf("it has more than the limit of %d dots and brackets outside its strings", maxNesting)
	}
	var file File
	meta, err := toml.Decode(string(data), &file)
	if err != nil {
		return File{}, err
	}
	if unknown := meta.Undecoded(); len(unknown) > 0 {
		return File{}, fmt.Errorf("unknown key %q: the keys are ignore, fabric, expect.gpus and expect.ports", unknown[0].String())
	}
	for _, count := range []*int{file.Expect.GPUs, file.Expect.Ports} {
		if count != nil && *count < 0 {
			return File{}, fmt.Errorf("an expected count of %d is negative", *count)
		}
	}
	return file, nil
}
