package lab

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
)

// Logs are /run/slurm/*.log in each guest.
const slurmConfig = `ClusterName=lab
SlurmctldHost=n1
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
SlurmctldLogFile=/run/slurm/slurmctld.log
SlurmdLogFile=/run/slurm/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
MessageTimeout=60
TCPTimeout=30
ReturnToService=2
NodeName=n[1-%d] Sockets=%d CoresPerSocket=%d ThreadsPerCore=%d
PartitionName=lab Nodes=ALL Default=YES State=UP
%s`

const prepareSlurmNode = `
mkdir -p /run/munge /run/slurm/{state,spool} /etc/slurm
(umask 077; echo %s >/run/munge/key)
munged --force --key-file /run/munge/key --seed-file /run/munge/seed --log-file /run/munge/log
mkdir -p /sys/fs/cgroup/system.slice # slurmd makes its cgroups here, with no systemd to ask
echo IgnoreSystemd=yes >/etc/slurm/cgroup.conf
cat >/etc/slurm/slurm.conf <<'END'
%s
END
`

// StartSlurm starts the distribution's Slurm, with slurmctld on n1 and slurmd in every guest,
// and returns when all nodes are idle. Each setting is one more line for slurm.conf.
func (l *Lab) StartSlurm(tb testing.TB, settings ...string) {
	tb.Helper()
	o := l.options
	config := fmt.Sprintf(slurmConfig, o.Nodes, o.Sockets, o.Cores, o.Threads, strings.Join(settings, "\n"))
	l.RunAll(tb, fmt.Sprintf(prepareSlurmNode, rand.Text()+rand.Text(), config))
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Log(l.Node(1).Run(tb, "tail -n 20 /run/slurm/*.log").Stdout)
		}
	})
	l.Node(1).MustRun(tb, "slurmctld\n"+waitListeningScript(6817))
	l.RunAll(tb, "slurmd\n"+waitListeningScript(6818))
	l.Node(1).MustRun(tb, fmt.Sprintf(`until [ "$(sinfo -h -o '%%D %%t')" = '%d idle' ]; do sleep 0.3; done`, o.Nodes))
}
