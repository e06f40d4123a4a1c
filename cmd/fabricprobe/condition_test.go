package main

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
)

// apiServer stands in for Kubernetes's, with one node.
type apiServer struct {
	// status is the node as last patched, and changes has a word for each patch.
	status  string
	changes []string
	refuses bool
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	switch call := r.Method + " " + r.URL.Path; {
	case s.refuses || r.Header.Get("Authorization") != "Bearer secret":
		http.Error(w, `{"message": "nodes \"g7\" is forbidden"}`, http.StatusForbidden)
	case call == "GET /api/v1/nodes/g7/status":
		fmt.Fprint(w, s.status)
	case call == "PATCH /api/v1/nodes/g7/status":
		var node struct {
			Status struct {
				Conditions []struct{ Status, Reason string }
			}
		}
		_ = json.Unmarshal(body, &node)
		s.status, s.changes = string(body), append(s.changes, fmt.Sprint(node.Status.Conditions))
	default:
		s.changes = append(s.changes, call+" "+string(body))
	}
}

func connected(t *testing.T, cordons bool) (*nodeCondition, *apiServer) {
	t.Helper()
	api, account := &apiServer{status: "{}"}, t.TempDir()
	server := httptest.NewTLSServer(api)
	t.Cleanup(server.Close)
	host, port, _ := net.SplitHostPort(server.Listener.Addr().String())
	t.Setenv("KUBERNETES_SERVICE_HOST", host)
	t.Setenv("KUBERNETES_SERVICE_PORT", port)
	t.Setenv("NODE_NAME", "g7")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	c := &nodeCondition{name: "FabricProblem", cordons: cordons}
	if err := errors.Join(os.WriteFile(filepath.Join(account, "ca.crt"), certificate, 0o600),
		os.WriteFile(filepath.Join(account, "token"), []byte("secret\n"), 0o600), c.connect(account)); err != nil {
		t.Fatal(err)
	}
	return c, api
}

func judge(t *testing.T, c *nodeCondition, verdict probe.Verdict) error {
	report := probe.NewReport("node", "g7")
	switch verdict {
	case probe.VerdictFail, probe.VerdictWarn:
		report.Findings = []probe.Finding{{Rule: "rdma.port-down", Severity: probe.Severity(verdict), Summary: "No link."}}
	case probe.VerdictIncomplete:
		report.Unchecked = []probe.Unchecked{{Rule: "pcie.acs-redirect", Reason: "no root"}}
	}
	report.Settle()
	return c.judged(t.Context(), report, verdict == probe.VerdictFail)
}

func TestTheConditionFollowsTheVerdict(t *testing.T) {
	const good, bad, cordon = "[{False Pass}]", "[{True RdmaPortDown}]", `PATCH /api/v1/nodes/g7 {"spec":{"unschedulable":true}}`
	for _, c := range []struct {
		cordons  bool
		verdicts string
		want     []string
	}{
		{false, "pass pass fail fail fail pass", []string{good, bad, good}},
		{false, "warn incomplete", []string{"[{False RdmaPortDown}]", "[{Unknown Incomplete}]"}},
		{true, "fail pass fail pass", []string{bad, good, bad, good}},
		{true, "fail fail fail pass fail fail", []string{bad, cordon, good, bad, cordon}},
	} {
		condition, api := connected(t, c.cordons)
		for verdict := range strings.FieldsSeq(c.verdicts) {
			if err := judge(t, condition, probe.Verdict(verdict)); err != nil {
				t.Fatal(err)
			}
		}
		condition.stop(t.Context())
		if want := slices.Concat(c.want, []string{"[{Unknown MonitorStopped}]"}); fmt.Sprint(api.changes) != fmt.Sprint(want) {
			t.Errorf("%s: got %q, want %q", c.verdicts, api.changes, want)
		}
	}
}

func TestAHeartbeatKeepsTheTimeOfTransition(t *testing.T) {
	const earlier = `"lastTransitionTime":"2020-01-02T03:04:05Z"`
	condition, api := connected(t, false)
	for range 2 {
		api.status = `{"status":{"conditions":[{"type":"Ready","status":"True"},{"type":"FabricProblem","status":"False",` + earlier + `}]}}`
		if err := judge(t, condition, probe.VerdictPass); err != nil || !strings.Contains(api.status, earlier) || strings.Contains(api.status, "Ready") {
			t.Errorf("the patch is %s (%v)", api.status, err)
		}
		condition.sentAt = time.Now().Add(-heartbeat)
	}
	if err := judge(t, condition, probe.VerdictFail); err != nil || strings.Contains(api.status, earlier) {
		t.Errorf("after a change, the patch is %s (%v)", api.status, err)
	}
}

func TestWhatTheAPIRefusesIsNamedAndTriedAgain(t *testing.T) {
	condition, api := connected(t, true)
	api.refuses = true
	for range 2 {
		if err := judge(t, condition, probe.VerdictFail); err == nil || !strings.Contains(err.Error(), `nodes "g7" is forbidden`) {
			t.Errorf("got %v", err)
		}
	}
	api.refuses = false
	if err := judge(t, condition, probe.VerdictFail); err != nil || len(api.changes) != 2 {
		t.Errorf("want the condition and the cordon, got %q (%v)", api.changes, err)
	}
}
