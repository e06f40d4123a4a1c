package pair_test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"

	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

func TestABadFlagGetsOneLineAndStatus2(t *testing.T) {
	r := newRig(t, 1)
	for line, phrase := range map[string]string{
		"pair":                             "name one far end",
		"pair --self 127.0.0.1":            "name one far end",
		"pair --ssh=-oProxyCommand=x":      "starts with a dash",
		"pair --ssh me@-x":                 "starts with a dash",
		"pair -- -x":                       "starts with a dash",
		"pair 127.0.0.1:99999":             "port",
		"pair :1":                          "host name is empty",
		"pair --via \"'\"":                 "--via",
		"pair --self --remote-path x":      "--ssh or --via",
		"pair --self --copy":               "--copy goes with",
		"pair --self --bogus":              "unknown flag",
		"pair --self -q 0":                 "above zero",
		"pair --self -q 129":               "--qps is 129",
		"pair --self -s 0":                 "above zero",
		"pair --self -s 2G":                "--size",
		"pair --self -s 1KB":               "64K",
		"pair --self -s 8 -a":              "not both",
		"pair --self -n 5 -D 1":            "not both",
		"pair --self -D 11m":               "--duration",
		"pair --self -D soon":              "500ms",
		"pair --self -D NaN":               "500ms",
		"pair --self -m 1500":              "--mtu is 1500",
		"pair --self -S 16":                "--sl",
		"pair --self --tclass 256":         "--tclass",
		"pair --self -u 32":                "--qp-timeout",
		"pair --self -l 64 -t 32":          "does not fit",
		"pair --self -q 128 -t 1000":       "at most 32768",
		"pair --self --test bw,speed":      `"speed"`,
		"pair --self --op atomic":          "write, read, send",
		"pair --self --op read --test lat": "always write",
		"pair --self --soak 1h --quick":    "cannot go with",
		"pair --self --soak 1h --test lat": "needs the bw test",
		"pair --self --soak 200h":          "--soak is 200h",
		"pair --self --baseline /dev/null": "--baseline: /dev/null",
		"pair --self --baseline ../formats/testdata/schema-1/node.json": "no rail in it",
		"pair --self --baseline x -o x":                                 "would replace",
		"pair --self -R":                                                "-R is perftest's; leave it out",
		"pair --self -p 18515":                                          "HOST:PORT",
		"pair --self --port=18515":                                      "HOST:PORT",
		"pair --self -c UD":                                             "only RC",
		"pair --self --use_cuda=200":                                    "GPU",
		"pair --self --use_cuda=0 --memory host":                        "--use_cuda",
		"pair --self --test ''":                                         "--test",
		"pair --self --min-gbps NaN":                                    "--min-gbps",
		"pair --self --launch x":                                        "--from-env",
		"pair --self -b --direction send":                               "not both",
		"pair --self -d mlx5_9":                                         "its ports are mlx5_0:1",
		"pair --self -i 2":                                              "port 2",
		"pair --self -x 9":                                              "RoCE v2 10.0.0.1 (index 3)",
		"pair --self --pkey-index 5":                                    "no partition key at index 5",
		"pair --self --gpu 200":                                         "GPU",
		"pair --self -o /no/such/folder/x":                              "cannot write",
		"pair --self --ignore pair.nonsense":                            "no rule",
		"pair --self --json --format line":                              "contradict",
		"serve --listen 127.0.0.1:x":                                    "--listen",
		"serve --stdio --listen 127.0.0.1":                              "cannot go with",
		"serve --token-file /dev/null":                                  "is empty",
		"serve --token-file /dev/zero":                                  "longer than",
	} {
		args, err := shellquote.Split(line)
		must(t, err)
		wantRefusal(t, r.run(args...), phrase)
	}
}

func TestTheSecretMustBeGivenAndLong(t *testing.T) {
	t.Parallel()
	short := []string{"FABRICPROBE_TOKEN=" + strings.Repeat("x", 31)}
	wantRefusal(t, harness.Command{Args: []string{"serve", "--listen", "127.0.0.1:0"}, Env: short}.Run(t), "at least 32")
	wantRefusal(t, harness.Command{Args: []string{"pair", "127.0.0.1:0"}, Env: short}.Run(t), "at least 32")
	wantRefusal(t, harness.Command{Args: []string{"pair", "127.0.0.1:0"}, Env: []string{"FABRICPROBE_TOKEN="}}.Run(t), "no secret")
}

func TestWhatSudoDropsIsNamedOnlyUnderSudo(t *testing.T) {
	r := newRig(t, 1)
	denied := "sh -c 'echo \"root@n2: Permission denied (publickey).\" >&2; exit 255'"
	for kept, args := range map[string][]string{"FABRICPROBE_TOKEN": {"pair", "127.0.0.1:0"}, "SSH_AUTH_SOCK": {"pair", "--via", denied}} {
		for _, user := range []string{"", "1000"} {
			env := append(r.Env(r.a), "FABRICPROBE_TOKEN=", "SUDO_UID="+user)
			result := harness.Command{Args: args, Env: env}.Run(t)
			if result.Status != 2 || strings.Contains(result.Stderr, "--preserve-env="+kept) != (user != "") {
				t.Errorf("with SUDO_UID=%s: %v", user, result)
			}
		}
	}
}

func TestServeOnAPortInUse(t *testing.T) {
	r := newRig(t, 1)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	wantRefusal(t, harness.Command{Args: []string{"serve", "--listen", taken.Addr().String()}, Env: r.Env(r.a)}.Run(t), "--listen :PORT")
}

func TestWithoutLibibverbsOrADevice(t *testing.T) {
	r := newRig(t, 0)
	broken := t.TempDir()
	must(t, os.WriteFile(filepath.Join(broken, "libibverbs.so.1"), nil, 0o600))
	for phrase, env := range map[string][]string{
		"libibverbs cannot be loaded": {"LD_LIBRARY_PATH=" + broken},
		"has no RDMA device":          r.Env(simdev.Config{Node: "bare"}),
	} {
		for _, args := range [][]string{{"serve", "--listen", "127.0.0.1:0"}, {"pair", "--self"}, {"pair", "--via", "false"}} {
			wantRefusal(t, harness.Command{Args: args, Env: env}.Run(t), phrase)
		}
		there := shellquote.Join(append([]string{"env", "-u", "LD_PRELOAD"}, env...)...)
		caller := harness.Command{Args: []string{"pair", "--via", there, "--remote-path", harness.Binary(t)},
			Env: r.Env(roceNode("a", 1, 1))}
		wantRefusal(t, caller.Run(t), phrase)
		if result := (harness.Command{Args: []string{"node"}, Env: env}).Run(t); result.Status == 2 {
			t.Errorf("node must carry on: %v", result)
		}
	}
}
