// Package jobsettings reads a job's NCCL and UCX settings from its environment or launch line, and from its files.
// No other variable of any environment is kept.
package jobsettings

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/read/launch"
)

// Reader holds what has been read of one job.
type Reader struct {
	job  jobenv.Job
	user *user
	// version is the zero value unless the options name one.
	version jobenv.Version
	// userConf comes before each node's /etc/nccl.conf.
	userConf confFile
	ucxConf  []jobenv.Setting
	// topologies load each file once, for all the nodes that name it.
	topologies map[string]func() (*jobenv.Topology, error)
}

// Read collects a job's settings.
func Read(ctx context.Context, options jobenv.Options) (*Reader, error) {
	version, err := jobenv.ParseVersion(options.NCCLVersion)
	_, ucxErr := jobenv.ParseUCXVersion(options.UCXVersion)
	switch {
	case options.NCCLVersion != "" && err != nil:
		return nil, fmt.Errorf("--nccl-version: %w", err)
	case options.UCXVersion != "" && ucxErr != nil:
		return nil, fmt.Errorf("--ucx-version: %w", ucxErr)
	case options.PID != 0 && options.Launch != "":
		return nil, errors.New("--pid and --launch both give the job's settings: choose one")
	}
	user, err := openUser(options.PID)
	if err != nil {
		return nil, err
	}
	job, err := readVariables(ctx, options, user)
	if err != nil {
		return nil, err
	}
	r := &Reader{job: job, user: user, version: version, topologies: map[string]func() (*jobenv.Topology, error){}}
	r.readConfFiles(ctx)
	return r, nil
}

func readVariables(ctx context.Context, options jobenv.Options, u *user) (jobenv.Job, error) {
	job := jobenv.Job{Options: options, Vars: map[string]jobenv.Setting{}}
	switch {
	case options.Launch != "":
		return readLaunch(ctx, options, u)
	case options.PID != 0:
		const note = "The settings are those that process %d started with. What it has set since cannot be seen."
		job.Notes = []string{fmt.Sprintf(note, options.PID)}
	case os.Getenv("SUDO_UID") != "":
		job.Notes = []string{"sudo drops NCCL and UCX variables from the environment. Run without it, or with sudo -E."}
	}
	for name, value := range u.variables {
		job.Vars[name] = jobenv.Setting{Name: name, Value: value, Origin: jobenv.FromEnvironment}
	}
	return job, nil
}

func readLaunch(ctx context.Context, options jobenv.Options, u *user) (jobenv.Job, error) {
	if info, err := os.Stat(options.Launch); err == nil && info.Mode().IsRegular() {
		return jobenv.Job{}, errors.New(`--launch takes the text and not a file's name: write --launch "$(cat FILE)"`)
	}
	job, err := launch.Parse(options.Launch, u.variables, func(name string) (string, error) {
		if rest, inHome := strings.CutPrefix(name, "~/"); inHome {
			name = path.Join(u.home, rest)
		}
		return u.readFile(ctx, name)
	})
	if err != nil {
		return job, fmt.Errorf("--launch: %w", err)
	}
	job.Options = options
	if !job.Sets("") && len(job.Lost) == 0 {
		job.Notes = append(job.Notes, "The launch line sets no NCCL or UCX variable. Scripts that it starts are not read.")
	}
	return job, nil
}

func (r *Reader) readConfFiles(ctx context.Context) {
	job, home := &r.job, r.user.home
	read := func(name string, named bool) string {
		text, err := r.user.readFile(ctx, name)
		switch {
		case err == nil || !named && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotRegular)):
		case named && !job.Options.Elsewhere && !job.Shape.Container && errors.Is(err, fs.ErrNotExist):
			job.Mistakes = append(job.Mistakes, jobenv.Mistake{Kind: jobenv.UnreadableConf, Name: "NCCL_CONF_FILE", Detail: err.Error()})
		default:
			job.Unread = append(job.Unread, err.Error())
		}
		return text
	}
	if named := job.Vars["NCCL_CONF_FILE"]; named.Value != "" && (r.version.Minor == 0 || r.version.Minor >= jobenv.ConfFileSince) {
		if named.Unknown {
			job.Unread = append(job.Unread, "NCCL_CONF_FILE: only a real run could find it")
		} else {
			r.userConf = confFile{named.Value, ConfLines(read(named.Value, true))}
		}
	} else if name := path.Join(home, ".nccl.conf"); home != "" {
		r.userConf = confFile{name, ConfLines(read(name, false))}
	}

	dirs := []string{home}
	if named := job.Vars["UCX_CONFIG_DIR"]; !named.Unknown {
		dirs = []string{named.Value, home}
	}
	if !job.Options.Elsewhere {
		dirs = slices.Concat([]string{"."}, dirs, []string{"/etc/ucx"})
	}
	for _, dir := range dirs {
		if name := path.Join(dir, "ucx.conf"); dir != "" {
			r.ucxConf = append(r.ucxConf, parseUCXConf(name, read(name, false))...)
		}
	}
}

// On returns the job's settings on a node. It is not safe for concurrent use.
func (r *Reader) On(ctx context.Context, node *facts.Node, fabric facts.Fabric) *jobenv.Settings {
	version := r.versionOn(node)
	own, ownMistakes := r.userConf.parse(version)
	system, systemMistakes := confFile{jobenv.SystemConf, node.Host.NCCLConf}.parse(version)
	hidden, _ := confFile{jobenv.SystemConf, node.Host.HiddenNCCLConf}.parse(version)
	if r.job.Shape.OwnEtc {
		hidden, system, systemMistakes = system, nil, nil
	}
	s := r.job.On(node, fabric, version, slices.Concat(own, system, r.ucxConf))
	for _, setting := range hidden {
		if setting.Reach = jobenv.OutsideContainer; !s.Has(setting.Name) {
			s.Lost = append(s.Lost, setting)
		}
	}
	s.Mistakes = slices.Concat(r.job.Mistakes, ownMistakes, systemMistakes)
	if name := s.Text("NCCL_TOPO_FILE"); name != "" || !s.Has("NCCL_TOPO_FILE") && !r.job.Options.Elsewhere {
		if r.topologies[name] == nil {
			r.topologies[name] = sync.OnceValues(func() (*jobenv.Topology, error) { return r.loadTopology(ctx, name) })
		}
		s.Topology, s.TopologyError = r.topologies[name]()
	}
	return s
}

func (r *Reader) versionOn(node *facts.Node) jobenv.Version {
	if r.version.Minor != 0 {
		return r.version
	}
	if v, err := jobenv.ParseVersion(r.user.ncclVersion); err == nil && !r.job.Options.Elsewhere {
		return jobenv.Version{Minor: v.Minor, Basis: "from NCCL_VERSION"}
	}
	if v, err := jobenv.ParseVersion(node.Host.Versions[facts.VersionNCCL]); err == nil {
		return jobenv.Version{Minor: v.Minor, Basis: "from the node's libnccl; PyTorch brings its own"}
	}
	return jobenv.Version{Minor: jobenv.NewestMinor, Basis: "the newest known"}
}
