// Package jobenv reads a job's NCCL and UCX settings, and works out what the two libraries would
// make of them on a node. No other variable of any environment is kept.
package jobenv

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/read/launch"
)

// The origins of settings that come from no file.
const (
	FromLaunch      = "launch line"
	FromEnvironment = "environment"
)

// Options says where a job's settings come from. The zero value reads this process's environment.
type Options struct {
	// Launch is a launch line or job script, read as if typed into this environment.
	Launch string
	// PID is a running process, whose environment stands in for this one.
	PID int
	// NCCLVersion is such as "2.21.5". By default it is worked out for each node.
	NCCLVersion string
	// Elsewhere says that the job runs on other machines, whose files may not be here.
	Elsewhere bool
}

// Setting is one variable.
type Setting struct {
	Name, Value string
	// Origin is FromLaunch, FromEnvironment, or a file's path.
	Origin string
	// Unknown is set when only a real run could tell the value.
	Unknown bool
	// Doubt says why it may not reach every rank.
	Doubt string
}

// InFile reports whether the setting comes from a configuration file.
func (s Setting) InFile() bool {
	return s.Origin != "" && s.Origin != FromLaunch && s.Origin != FromEnvironment
}

// Slip is a setting written in a way that loses or changes it.
type Slip = launch.Slip

// Job is what a job brings to every node.
type Job struct {
	// Style is how the job's launcher is given variables, if the launch line shows that.
	Style   launch.Style
	Notes   []string
	Options Options

	// variables come before userConf, and that before each node's /etc/nccl.conf.
	variables  []Setting
	userConf   confFile
	ucxConf    []Setting
	slips      []Slip
	version    Version
	user       *user
	topologies map[string]topologyFile
}

// Read collects a job's settings.
func Read(ctx context.Context, options Options) (*Job, error) {
	job := &Job{Options: options, topologies: map[string]topologyFile{}}
	if options.NCCLVersion != "" {
		var err error
		if job.version, err = parseVersion(options.NCCLVersion); err != nil {
			return nil, fmt.Errorf("--nccl-version: %w", err)
		}
	}
	if options.PID != 0 && options.Launch != "" {
		return nil, errors.New("--pid and --launch both give the job's settings: choose one")
	}
	user, err := openUser(options.PID)
	if err != nil {
		return nil, err
	}
	job.user = user
	if err := job.readVariables(user); err != nil {
		return nil, err
	}
	job.readFiles(ctx, user)
	return job, nil
}

func (j *Job) readVariables(user *user) error {
	if j.Options.PID != 0 {
		j.Notes = append(j.Notes, fmt.Sprintf("The settings are those that process %d started with. What it has set since cannot be seen.", j.Options.PID))
	}
	if j.Options.PID == 0 && os.Getenv("SUDO_UID") != "" {
		j.Notes = append(j.Notes, "sudo drops NCCL and UCX variables from the environment. Run without it, or with sudo -E.")
	}
	if j.Options.Launch == "" {
		for _, name := range slices.Sorted(maps.Keys(user.variables)) {
			j.variables = append(j.variables, Setting{Name: name, Value: user.variables[name], Origin: FromEnvironment})
		}
		return nil
	}
	if info, err := os.Stat(j.Options.Launch); err == nil && info.Mode().IsRegular() {
		return errors.New(`--launch takes the text and not a file's name: write --launch "$(cat FILE)"`)
	}
	launched, err := launch.Parse(j.Options.Launch, user.variables)
	if err != nil {
		return fmt.Errorf("--launch: %w", err)
	}
	j.Style, j.slips, j.Notes = launched.Style, launched.Slips, launched.Notes
	for _, name := range slices.Sorted(maps.Keys(launched.Vars)) {
		value := launched.Vars[name]
		setting := Setting{Name: name, Value: value.Text, Origin: FromLaunch, Unknown: value.Unknown, Doubt: value.Doubt}
		if value.Inherited {
			setting.Origin = FromEnvironment
		}
		j.variables = append(j.variables, setting)
	}
	if !j.Sets(envnames.NCCL) && !j.Sets(envnames.UCX) {
		j.Notes = append(j.Notes, "The launch line sets no NCCL or UCX variable. Scripts that it starts or sources are not read.")
	}
	return nil
}

// Sets reports whether the job itself, rather than a configuration file, sets a variable with the
// prefix. Where there is a launch line, only that counts.
func (j *Job) Sets(prefix string) bool {
	return slices.ContainsFunc(j.variables, func(s Setting) bool {
		return strings.HasPrefix(s.Name, prefix) && (j.Options.Launch == "" || s.Origin == FromLaunch)
	})
}

func (j *Job) variable(name string) (Setting, bool) { return find(j.variables, name) }

func find(settings []Setting, name string) (Setting, bool) {
	if i := slices.IndexFunc(settings, func(s Setting) bool { return s.Name == name }); i >= 0 {
		return settings[i], true
	}
	return Setting{}, false
}

func (j *Job) readFiles(ctx context.Context, user *user) {
	read := func(name string, named bool) string {
		text, err := user.readFile(ctx, name)
		switch {
		case err == nil || !named && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotRegular)):
		case named && !j.Options.Elsewhere:
			j.slips = append(j.slips, Slip{Name: "NCCL_CONF_FILE", Problem: "names a file that cannot be read: " + err.Error(), Advice: "Correct the path or the file's mode."})
		default:
			j.Notes = append(j.Notes, fmt.Sprintf("Settings may be missing, since a file could not be read: %v.", err))
		}
		return text
	}
	// NCCL_CONF_FILE came with 2.23.
	if named, set := j.variable("NCCL_CONF_FILE"); set && named.Value != "" && (j.version.Minor == 0 || j.version.Minor >= 23) {
		if !named.Unknown {
			j.userConf = confFile{named.Value, ConfLines(read(named.Value, true))}
		}
	} else if user.home != "" {
		name := path.Join(user.home, ".nccl.conf")
		j.userConf = confFile{name, ConfLines(read(name, false))}
	}

	dirs := []string{user.home}
	if named, set := j.variable("UCX_CONFIG_DIR"); set && !named.Unknown {
		dirs = []string{named.Value, user.home}
	}
	if !j.Options.Elsewhere {
		dirs = slices.Concat([]string{"."}, dirs, []string{"/etc/ucx"})
	}
	for _, dir := range dirs {
		if name := path.Join(dir, "ucx.conf"); dir != "" {
			j.ucxConf = append(j.ucxConf, parseUCXConf(name, read(name, false))...)
		}
	}
}
