//go:build lab

package manual_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"fabricprobe/test/bindjob"
	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
	"fabricprobe/test/simdev"
)

// scene is where the commands of a section of the manual run.
type scene struct {
	t   *testing.T
	dir string
	// prelude is bash that runs before each command.
	prelude string
	// timed is set where the figures differ from run to run.
	timed bool
}

// scenes has a builder for each heading under which the manual shows commands with their output.
var scenes = map[string]func(*scene){
	"ACS":                   acs,
	"Two ports":             twoPorts,
	"Rails":                 railsSnapshots,
	"Which ports connect":   railsFabric,
	"Idle NICs":             idleFabric,
	"What the job used":     idleJob,
	"What the job was told": func(s *scene) { s.snapshot("n1.json", fourRails()) },
	"Lost binding":          lostBinding,
}

func (s *scene) write(name, content string) {
	s.t.Helper()
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o755); err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) snapshot(name string, node *machine.Node) {
	s.t.Helper()
	s.write("node.tar", string(node.Tar(s.t)))
	if result := s.run("fabricprobe node --from node.tar --save " + name); result.Status > 1 {
		s.t.Fatal(result)
	}
}

func (s *scene) run(command string) harness.Result {
	s.t.Helper()
	script := fmt.Sprintf("PATH=$PWD:%s:$PATH; unset ${!NCCL_*} ${!UCX_*} ${!SLURM_*}; sudo() { \"$@\"; }\n%s\n%s 2>&1",
		shellescape.Quote(filepath.Dir(harness.Binary(s.t))), s.prelude, command)
	return harness.Command{Path: "bash", Args: []string{"-c", script}, Dir: s.dir}.Run(s.t)
}

// joinNodes makes the commands run on the simulated node n1, from which ssh leads to n2.
func (s *scene) joinNodes(n1, n2 simdev.Config) {
	if (harness.Command{Path: "unshare", Args: []string{"--uts", "true"}}).Run(s.t).Status != 0 {
		s.t.Skip("no host name can be set here")
	}
	s.timed = true
	fabric := simdev.NewFabric(s.t)
	on := func(node simdev.Config) string {
		return fmt.Sprintf(`unshare --uts sh -c 'hostname %s; exec "$@"' - env %s`, node.Node, shellescape.QuoteCommand(fabric.Env(node)))
	}
	s.write("ssh", "#!/bin/bash\nuntil [ \"$1\" = n2 ]; do shift; done; shift\nexec "+on(n2)+` sh -c "$*"`)
	s.prelude = "fabricprobe() { " + on(n1) + ` fabricprobe "$@"; }`
}

func acs(s *scene) { s.write("lspci.txt", machine.ACSReport().Hex()) }

func twoPorts(s *scene) {
	node := machine.Boot(machine.TwoPortsReport())
	node.AddInfiniBand("mlx5_0", "0000:41:00.0", 200)
	node.AddInfiniBand("mlx5_1", "0000:41:00.1", 200)
	s.snapshot("n1.json", node)
}

func railsSnapshots(s *scene) {
	first, second := machine.RailsReport()
	s.snapshot("n1.json", first)
	s.snapshot("n2.json", second)
}

func railsFabric(s *scene) {
	first, second := machine.RailsReport()
	s.joinNodes(simdev.Config{Node: "n1", Devices: simdev.DevicesOf(first)}, simdev.Config{Node: "n2", Devices: simdev.DevicesOf(second)})
}

func idleFabric(s *scene) {
	simulate := func(number int) simdev.Config {
		config := simdev.Config{Node: fmt.Sprint("n", number), Mode: simdev.Paced}
		for rail := range 4 {
			device := simdev.InfiniBandDevice(fmt.Sprint("mlx5_", rail), uint16(10*number+rail))
			device.Ports[0].Gbps = 200
			config.Devices = append(config.Devices, device)
		}
		return config
	}
	s.joinNodes(simulate(1), simulate(2))
}

// fourRails has an A100 and a ConnectX-6 on InfiniBand in each of four NUMA nodes.
func fourRails() *machine.Node {
	node := machine.Boot(machine.New("n1"))
	for rail := range 4 {
		slot := func(n int, part machine.Part) *machine.Function {
			return node.Root(fmt.Sprintf("0000:%d0:0%d.0", rail, n), rail,
				machine.RootGen4).Add(fmt.Sprintf("0000:%d%d:00.0", rail, n), part)
		}
		slot(1, machine.A100)
		card, name := slot(2, machine.ConnectX6), fmt.Sprint("mlx5_", rail)
		node.AddInfiniBand(name, card.Address, 200)
		node.File(card.Dir()+"/infiniband/"+name+"/ports/1/counters/port_rcv_data", "0\n")
	}
	return node
}

// idleJob has a job that moves the counters of one port.
func idleJob(s *scene) {
	s.timed = true
	root := shellescape.Quote(fourRails().Write(s.t))
	s.write("mpirun", "#!/bin/sh\ncd "+root+`/sys/class/infiniband/mlx5_0/ports/1/counters
		sleep 0.5; echo $(($(cat port_xmit_data) + 2500000000)) >new; mv new port_xmit_data`)
	s.prelude = `fabricprobe() { command fabricprobe "$1" --from ` + root + ` "${@:2}"; }`
}

func lostBinding(s *scene) {
	s.timed = true
	site := bindjob.Host(s.t)
	s.write("app", "#!/bin/sh\nexec work-mpich eager-in-rank=1")
	s.write("mpiexec", "#!/bin/sh\nexec mpiexec.mpich \"$@\"")
	s.prelude = site.Script(`unset ${!SUDO_*} ${!OMP_*}; fabricprobe() { command fabricprobe "${@/user:0,1/user:$A,$B}"; }`)
}
