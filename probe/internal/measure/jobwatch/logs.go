package jobwatch

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/read/evidence"
	"fabricprobe/probe/internal/read/running"
)

// logWait is how long a job's files may take. The file system that it hangs on may be theirs.
const logWait = 1500 * time.Millisecond

// logs returns what each job's output, dumps and settings say, by its key.
func (w *watcher) logs(ctx context.Context, request DetailsRequest) (map[string]*joblog.Log, error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	logs := map[string]*joblog.Log{}
	for _, job := range w.jobs {
		done := make(chan *joblog.Log, 1)
		go func() { done <- readFiles(ctx, job) }()
		var log *joblog.Log
		if slices.Contains(request.RAS, job.Key) {
			log = readRAS(ctx, job)
		}
		select {
		case files := <-done:
			log = joblog.Join(files, log)
		case <-time.After(logWait):
			log = joblog.Join(&joblog.Log{Unread: []string{"the file system of the job's output does not answer"}}, log)
		}
		log.Launches = settingsOf(job.Members[0])
		logs[job.Key] = log
	}
	return logs, nil
}

func readRAS(ctx context.Context, job *running.Job) *joblog.Log {
	reply, err := askRAS(ctx, job)
	texts := evidence.NewTexts()
	texts.Add(ctx, "RAS", bytes.NewReader(reply))
	log := texts.Log()
	if err != nil {
		log.Unread = append(log.Unread, "RAS did not answer: "+err.Error())
	}
	return log
}

func settingsOf(p *running.Process) []joblog.Launch {
	job := jobenv.Job{Vars: map[string]jobenv.Setting{}}
	for name, value := range p.Env {
		if envnames.IsSetting(name) {
			job.Vars[name] = jobenv.Setting{Name: name, Value: envnames.Redact(name, value), Origin: jobenv.FromEnvironment}
		}
	}
	if len(job.Vars) == 0 {
		return nil
	}
	return []joblog.Launch{{Place: joblog.Place{Source: fmt.Sprintf("the environment of pid %d", p.PID)}, Job: job}}
}

// jobFile is a file that the job writes: its name as the job has it, and a path that leads there from here.
type jobFile struct{ name, path string }

func filesOf(job *running.Job) (files []jobFile) {
	for _, p := range slices.Concat(job.Members, job.Around) {
		for fd := 1; fd <= 2; fd++ {
			files = append(files, jobFile{p.OpenFile(fd), "/" + p.Path(fmt.Sprint("fd/", fd))})
		}
	}
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	for i, p := range job.Members {
		dumps := cmp.Or(p.Getenv("TORCH_FR_DUMP_TEMP_FILE"), p.Getenv("TORCH_NCCL_DEBUG_INFO_TEMP_FILE"),
			p.Getenv("HOME")+"/.cache/torch/comm_lib_trace_rank_")
		debug := strings.NewReplacer("%h", host, "%p", strconv.Itoa(p.PID)).Replace(p.Getenv("NCCL_DEBUG_FILE"))
		for _, name := range []string{debug, dumps + strconv.Itoa(job.Ranks[i].Rank)} {
			path := "/" + p.Path("cwd") + "/" + name
			if filepath.IsAbs(name) {
				path = "/" + p.Path("root") + name
			}
			if writtenBy(p, path) {
				files = append(files, jobFile{name, path})
			}
		}
	}
	return files
}

// writtenBy keeps out an earlier job's dump, and whatever a job's variables may name that is not its user's.
func writtenBy(p *running.Process, path string) bool {
	var file unix.Stat_t
	uid, known := p.Owner(".")
	var system unix.Sysinfo_t
	stat, _ := p.Stat()
	return known && unix.Stat(path, &file) == nil && unix.Sysinfo(&system) == nil && int(file.Uid) == uid &&
		file.Mtim.Sec >= time.Now().Unix()-system.Uptime+int64(stat.Started.Seconds())-1
}

func readFiles(ctx context.Context, job *running.Job) *joblog.Log {
	texts := evidence.NewTexts()
	var seen []fs.FileInfo
	for _, f := range filesOf(job) {
		// To open a pipe or a device could itself have effects. The kernel's own files pass for regular ones, and have no size.
		info, err := os.Stat(f.path)
		if err != nil || !info.Mode().IsRegular() || info.Size() == 0 ||
			slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			continue
		}
		seen = append(seen, info)
		if file, err := os.OpenFile(f.path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0); err == nil {
			texts.AddEnds(ctx, f.name, io.NewSectionReader(file, 0, info.Size()))
			_ = file.Close()
		}
	}
	return texts.Log()
}
