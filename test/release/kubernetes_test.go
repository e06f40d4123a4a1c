//go:build release

package release_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/joblogs"
	"fabricprobe/test/lab"
)

// These values keep a release to one node.
const onN1, onN2 = `nodeSelector.kubernetes\.io/hostname=n1,`, `nodeSelector.kubernetes\.io/hostname=n2,`

// cluster is two nodes of Kubernetes, and the checkout whose chart goes on them.
type cluster struct {
	*lab.Cluster
	lab    *lab.Lab
	source checkout
}

// useInKubernetes installs the chart with nothing changed but its values.
func useInKubernetes(t *testing.T, source checkout, dist string) {
	l := lab.Boot(t, lab.KubernetesOptions)
	l.Shape(t, 10)
	c := cluster{l.StartKubernetes(t, imageArchive(dist, "amd64")), l, source}
	t.Run("the plain YAML is the chart's", func(t *testing.T) {
		shell(t, source.dir, `PATH=$1/bin:$PATH deploy/kubernetes/render "$2"; cd "$2"; for made in *; do diff -u "$OLDPWD/deploy/kubernetes/$made" "$made"; done`,
			c.Tools, t.TempDir())
	})

	// A pod takes long to start under emulation, so all that may run side by side is made at once.
	c.create(t,
		c.chart(t, "bare", onN1+"monitor.enabled=false,preflight.enabled=true,preflight.args={node,--json},job.hostNetwork=false,"+
			"job.rdmaResource=,job.securityContext.runAsUser=65534,job.securityContext.capabilities.add=null"),
		c.chart(t, "ready", onN2+"monitor.enabled=false,preflight.enabled=true,preflight.args={pair,--self,--quick,-s,4096,-u,17}"),
		c.deadJob(t))
	t.Run("an unprivileged pod", c.unprivileged)
	t.Run("a pod that is fit starts its job", func(t *testing.T) {
		p := c.ended(t, "ready", 1)[0]
		if said := p.Status.InitContainerStatuses[0].State.Terminated.Message; p.Status.Phase != "Succeeded" || said != "pass\n" {
			t.Errorf("it said %q, and ended as %+v", said, p.Status)
		}
		wantPhrases(t, c.log(t, p, "job"), "fabricprobe "+release)
	})
	t.Run("why names the pod at fault", c.whyFromLogs)
	t.Run("fleet", c.healthyFleet)
	t.Run("fleet with a rail cut", c.fleetWithARailCut)
	t.Run("a port goes down and up", c.portDownAndUp)
}

func (c cluster) chart(t *testing.T, name, values string) string {
	t.Helper()
	return shell(t, c.source.dir, `"$1" template "$2" deploy/kubernetes/chart --kube-version 1.34.0 --namespace default --set "$3"`,
		filepath.Join(c.Tools, "bin/helm"), name, "image="+imageName+","+values)
}

func (c cluster) create(t *testing.T, manifests ...string) {
	t.Helper()
	c.Run(t, "kubectl create --validate=false --filename - <<'END'\n"+strings.Join(manifests, "")+"END")
}

type pod struct {
	Metadata struct{ Name string }
	Spec     struct{ NodeName string }
	Status   struct {
		Phase, PodIP                             string
		ContainerStatuses, InitContainerStatuses []struct {
			State struct {
				Terminated struct {
					ExitCode int
					Message  string
				}
			}
		}
	}
}

type pods struct{ Items []pod }

const podsOf = "/api/v1/namespaces/default/pods?labelSelector=app.kubernetes.io/instance="

// ended waits for a release's pods to end, and returns them in order of name.
func (c cluster) ended(t *testing.T, name string, count int) []pod {
	t.Helper()
	going := func(p pod) bool { return p.Status.Phase != "Succeeded" && p.Status.Phase != "Failed" }
	return lab.Await(t, c.Cluster, podsOf+name, func(all pods) bool { return len(all.Items) == count && !slices.ContainsFunc(all.Items, going) }).Items
}

func (c cluster) log(t *testing.T, p pod, container string) string {
	t.Helper()
	return c.Get(t, "/api/v1/namespaces/default/pods/"+p.Metadata.Name+"/log?container="+container)
}

// report leaves out the lines of progress, which a pod's log mixes in.
func (c cluster) report(t *testing.T, p pod, container string) *probe.Report {
	t.Helper()
	lines := slices.DeleteFunc(strings.SplitAfter(c.log(t, p, container), "\n"), func(line string) bool { return strings.HasPrefix(line, "fabricprobe ") })
	report := harness.Result{Stdout: strings.Join(lines, "")}.Report(t)
	t.Log(harness.Command{Args: []string{"report", "-"}, Stdin: strings.Join(lines, "")}.Run(t).Stdout)
	return report
}

func wantPhrases(t *testing.T, said any, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if words, unwanted := strings.CutPrefix(phrase, "!"); strings.Contains(fmt.Sprint(said), words) == unwanted {
			t.Errorf("want %q of: %v", phrase, said)
		}
	}
}

func (c cluster) unprivileged(t *testing.T) {
	p := c.ended(t, "bare", 1)[0]
	report, end := c.report(t, p, "fabricprobe"), p.Status.InitContainerStatuses[0].State.Terminated
	if end.ExitCode != 1 || !strings.HasPrefix(end.Message, "fail rdma.") || strings.Count(end.Message, "\n") != 1 {
		t.Errorf("want one line of the cause, got %+v", end)
	}
	for _, f := range report.Findings {
		if f.Host != "n1" || f.Pod != "default/"+p.Metadata.Name {
			t.Errorf("%s names the node %q and the pod %q", f.Rule, f.Host, f.Pod)
		}
	}
	wantPhrases(t, report.Findings, "The pod may lock only", "IPC_LOCK", "The pod cannot open rxe0 and rxe1", "rdma/NAME",
		"!cordon", "!ulimit", "!mknod", "!systemctl")
	wantPhrases(t, report.Notes, "the ports' counters", "GIDs", "the kernel log")
}

// deadJob returns two pods that print a simulated job's output, in which they go by their nodes' names.
func (c cluster) deadJob(t *testing.T) (manifests string) {
	job := joblogs.Job{Ranks: 2, PerNode: 1}
	for rank, end := range []string{joblogs.Timeout(0), joblogs.Raise(1, "KeyError: 'label'")} {
		output, err := json.Marshal(job.StartOn(rank, "IB") + end)
		if err != nil {
			t.Fatal(err)
		}
		manifests += fmt.Sprintf(`---
{apiVersion: v1, kind: Pod, metadata: {name: train-%d, labels: {app.kubernetes.io/instance: train}},
 spec: {nodeName: %s, hostNetwork: true, restartPolicy: Never, automountServiceAccountToken: false,
  volumes: [{name: echo, hostPath: {path: /bin/echo, type: File}}],
  containers: [{name: main, image: %q, command: [/echo, %s], volumeMounts: [{name: echo, mountPath: /echo}]}]}}
`, rank, job.Host(rank), imageName, output)
	}
	return manifests
}

func (c cluster) whyFromLogs(t *testing.T) {
	c.ended(t, "train", 2)
	logs := c.Run(t, "kubectl logs --prefix --timestamps --tail=-1 --selector app.kubernetes.io/instance=train")
	if !strings.Contains(logs, "[pod/train-1/main] ") {
		t.Fatalf("kubectl printed %q", logs)
	}
	report := harness.Command{Args: []string{"why", "--json", "-"}, Stdin: logs}.Run(t).Report(t)
	if cause := report.Cause; cause == nil || cause.Rule != "job.rank-failed" || cause.Host != "train-1" || report.Findings[0].Pod != "train-1" {
		t.Fatalf("got %+v from:\n%s", report, logs)
	}
	t.Log(report.Cause.Summary)
}

// fleet returns the report, and the pods in order of rank.
func (c cluster) fleet(t *testing.T, name, values string) (*probe.Report, []pod) {
	t.Helper()
	c.Run(t, prose.Command("helm install %s %s --set %s", name, filepath.Join(c.source.dir, "deploy/kubernetes/chart"),
		"image="+imageName+",monitor.enabled=false,fleet.nodes=2,fleet.args={--json}"+values))
	ranks := c.ended(t, name, 2)
	report := c.report(t, ranks[0], "fleet")
	for rank, node := range report.Fleet.Nodes {
		if p := ranks[rank]; node.Host != p.Spec.NodeName || node.Pod != "default/"+p.Metadata.Name {
			t.Errorf("rank %d is %+v, and the report has %+v", rank, p, node)
		}
	}
	return report, ranks
}

func (c cluster) healthyFleet(t *testing.T) {
	report, ranks := c.fleet(t, "healthy", "")
	if report.Verdict != probe.VerdictPass || len(report.Links) != 2 || ranks[0].Status.Phase != "Succeeded" || ranks[1].Status.Phase != "Succeeded" {
		t.Errorf("want a pass on two rails, got %s on %d, from %+v", report.Verdict, len(report.Links), ranks)
	}
}

func (c cluster) fleetWithARailCut(t *testing.T) {
	c.lab.Drop(t, lab.OnRail(1))
	// These pods are those of a cluster with no device plugin.
	report, ranks := c.fleet(t, "cut", ",job.rdmaResource=,job.securityContext.privileged=true")
	if report.Count(probe.Fail) != 1 || !slices.Equal(report.Findings[0].Subjects, []string{"rxe1:1"}) {
		t.Errorf("want one failure, of rxe1:1: %+v", report.Findings)
	}
	end := ranks[0].Status.ContainerStatuses[0].State.Terminated
	wantPhrases(t, fmt.Sprint(end.ExitCode, " ", end.Message), "1 fail fleet.", "rxe1:1")
}

type node struct {
	Spec struct {
		Unschedulable bool
		Taints        []struct{ Key string }
	}
	Status struct {
		Conditions []condition
	}
}

type condition struct{ Type, Status, Reason, Message string }

func (c cluster) awaitCondition(t *testing.T, name, kind, status string) (found condition, n node) {
	t.Helper()
	n = lab.Await(t, c.Cluster, "/api/v1/nodes/"+name, func(n node) bool {
		found, _ = lists.Find(n.Status.Conditions, func(c condition) bool { return c.Type == kind })
		return found.Status == status
	})
	t.Logf("%s: %+v", name, found)
	return found, n
}

// portDownAndUp starts the monitors last, since each run of one takes the other tests' CPU.
func (c cluster) portDownAndUp(t *testing.T) {
	c.lab.Node(2).MustRun(t, "echo 'Memory cgroup out of memory: Killed process 77 (python) total-vm:9kB' >/dev/kmsg")
	c.create(t, c.chart(t, "usual", onN2+"monitor.interval=2s"),
		c.chart(t, "apart", onN1+"monitor.interval=2s,monitor.hostNetwork=false,monitor.condition=ApartProblem,monitor.cordon=true,site=expect.ports = 2"))
	c.awaitCondition(t, "n1", "ApartProblem", "False")
	c.awaitCondition(t, "n2", "FabricProblem", "False")
	// Without the host's network, only the host's /sys has the counters.
	apart := lab.Await(t, c.Cluster, podsOf+"apart", func(all pods) bool { return all.Items[0].Status.PodIP != "" }).Items[0]
	wantPhrases(t, c.lab.Node(1).MustRun(t, "curl -sS "+apart.Status.PodIP+":18527/metrics"), `fabricprobe_port_events{command="node",host="n1"`)

	c.lab.RunAll(t, "ip link set "+lab.Netdev(1)+" down")
	bad, _ := c.awaitCondition(t, "n2", "FabricProblem", "True")
	wantPhrases(t, bad, "RdmaPortDown", "fail rdma.port-down rxe1:1")
	// The kill shows that the pod reads the kernel log, although it is not privileged.
	wantPhrases(t, c.lab.Node(2).MustRun(t, "curl -sS localhost:18527/metrics"), `host="n2",rule="rdma.port-down"`, `rule="host.oom-kill"`)
	lab.Await(t, c.Cluster, "/api/v1/nodes/n1", func(n node) bool { return n.Spec.Unschedulable })

	c.lab.RunAll(t, "ip link set "+lab.Netdev(1)+" up")
	if _, n := c.awaitCondition(t, "n2", "FabricProblem", "False"); n.Spec.Unschedulable || len(n.Spec.Taints) > 0 {
		t.Errorf("nobody asked for %+v", n.Spec)
	}
}
