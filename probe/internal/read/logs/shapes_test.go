package logs

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/joblog"
)

func scan(t testing.TB, text string) *joblog.Log {
	t.Helper()
	r := NewReader()
	if err := r.Scan("log", strings.NewReader(text), func([]byte, bool) {}); err != nil {
		t.Fatal(err)
	}
	return r.Finish()
}

// samples returns each line of testdata/shapes.txt, as its kind and its text.
func samples(t testing.TB) (all [][2]string) {
	t.Helper()
	data, err := os.ReadFile("testdata/shapes.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		kind, text, _ := strings.Cut(line, "\t")
		all = append(all, [2]string{kind, text})
	}
	return all
}

func TestEveryShapeHasALineThatGivesItsKind(t *testing.T) {
	all := samples(t)
	for _, sample := range all {
		if len(scan(t, sample[1]).Of(joblog.Kind(sample[0]))) == 0 {
			t.Errorf("no %s in %s", sample[0], sample[1])
		}
	}
	for _, l := range libraries {
		for _, s := range l.shapes {
			whole := regexp.MustCompile(regexp.QuoteMeta(s.keyword) + "(?:" + s.rest + ")")
			if len(s.keyword) < shortestKeyword || l.source == "" ||
				!slices.ContainsFunc(all, func(sample [2]string) bool { return whole.MatchString(strings.TrimSpace(sample[1])) }) {
				t.Errorf("%q needs a longer keyword, a source or a line in testdata/shapes.txt", s.keyword+s.rest)
			}
		}
	}
}

func TestPrefixesSayWhoWrote(t *testing.T) {
	const nccl = "[2025-03-01 10:20:30] gpu7:41:52 [0] net_ib.cc:1 NCCL WARN Call to ibv_reg_mr failed with error Bad address"
	for line, want := range map[string]joblog.Who{
		nccl:                         {Host: "gpu7", PID: 41, Rank: joblog.NoRank},
		" 12: " + nccl:               {Host: "gpu7", PID: 41, Rank: joblog.NoRank},
		"[1,5]<stdout>:" + nccl:      {Host: "gpu7", PID: 41, Rank: 5},
		"[default0]:[rank9]:" + nccl: {Host: "gpu7", PID: 41, Rank: 9},
		"[pod/train-1/main] 2025-03-01T10:20:30.5Z " + nccl:                                   {Host: "train-1", PID: 41, Rank: joblog.NoRank},
		"2025-03-01T10:20:30.5Z stdout F " + nccl:                                             {Host: "gpu7", PID: 41, Rank: joblog.NoRank},
		" 9%|█  | 9/100 [00:01<?, 3it/s]\r" + nccl:                                            {Host: "gpu7", PID: 41, Rank: joblog.NoRank},
		"\x1b[36m(Worker pid=581, ip=10.0.0.3)\x1b[0m KeyError: 'a'":                          {Host: "10.0.0.3", PID: 581, Rank: joblog.NoRank},
		"[proxy:0:1@n4.lab] unable to get host address for n1":                                {Host: "n4", Rank: joblog.NoRank},
		"(Worker pid=9) ERROR 03-01 10:20:30 [worker.py:581] KeyError: 'a'":                   {PID: 9, Rank: joblog.NoRank},
		"slurmstepd-n1: error: *** STEP 4.0 ON n1 CANCELLED AT 2025-03-01T03:45:54 ***":       {Host: "n1", Rank: joblog.NoRank},
		"python3.10: KeyError: 'a'":                                                           joblog.Nobody,
		"gpu-2: [rank3]: KeyError: 'a'":                                                       {Host: "gpu-2", Rank: 3},
		"[1700000101.10] [n2:77:0] ib_mlx5_log.c:1 UCX  ERROR Transport retry count exceeded": {Host: "n2", PID: 77, Rank: joblog.NoRank},
	} {
		if events := scan(t, line).Events; len(events) != 1 || events[0].Who != want {
			t.Errorf("%q gives %+v, want one event of %+v", line, lists.Map(events, func(e *joblog.Event) joblog.Event { return *e }), want)
		}
	}
}

func TestKeywordsAreFoundAtEveryOffset(t *testing.T) {
	rules, words := index()
	for i, r := range rules {
		for offset := range 8 {
			if hits := words.find(nil, []byte(strings.Repeat("~", offset)+r.keyword), -1); !slices.Contains(hits, hit{i, offset}) {
				t.Errorf("%q is not found at %d", r.keyword, offset)
			}
		}
	}
}

func FuzzText(f *testing.F) {
	for _, sample := range samples(f) {
		f.Add("[rank1]:n1:7:8 [0] a.cc:1 NCCL WARN " + sample[1])
	}
	f.Add("mpirun -H a,b x\n# nThread 1\n 8 2 float sum -1 1.0 1.00 1.00 0\nprocess 0 binding: 0101\n{\"nccl_version\":1}")
	f.Fuzz(func(t *testing.T, text string) {
		r := NewReader()
		_ = r.Scan("log", strings.NewReader(text), func([]byte, bool) {})
		r.ReadTables("log", text)
		for _, e := range r.Finish().Events {
			if e.Line < 1 || e.Line > 1+strings.Count(text, "\n") || len(e.Text) > 600 {
				t.Errorf("the event %+v is not of its text", e)
			}
		}
	})
}

func FuzzDump(f *testing.F) {
	f.Add([]byte("\x80\x02}q\x00(X\x07\x00\x00\x00entries](}(X\x06\x00\x00\x00seq_idK\x04ueu."))
	f.Add([]byte("\x80\x02cos\nsystem\nX\x02\x00\x00\x00id\x85R."))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := NewReader()
		if err := r.ReadDump("trace_rank_1", data); (err == nil) != (len(r.Read) == 1) {
			t.Errorf("%v, and yet %v", err, r.Read)
		}
	})
}

func TestUCXNamesThePeerOnALaterLine(t *testing.T) {
	const failed = "[n%d:656  :0:656] rc_verbs_iface.c:121  send completion with error: transport retry counter exceeded [qpn 0x1b]\n"
	const far = "[n%d:656  :0:656] rc_verbs_iface.c:121  [rqpn 0x1b dlid=0 sl=0 port=1 dgid=::ffff:10.0.0.%d sgid_index=1]\n"
	events := scan(t, fmt.Sprintf(failed+failed+far+far, 1, 2, 1, 3, 2, 4)).Events
	if got := lists.Map(events, func(e *joblog.Event) string { return e.Host + " " + e.Peer }); fmt.Sprint(got) != "[n1 10.0.0.3 n2 10.0.0.4]" {
		t.Errorf("got %q", got)
	}
}
