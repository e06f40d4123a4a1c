package env_test

import (
	"encoding/json"
	"strings"
	"testing"

	"fabricprobe/probe/env"
	"fabricprobe/probe/internal/read/source"
)

const secret = "hunter2"

func wantNoSecret(t *testing.T, from string, document any) {
	t.Helper()
	if text, err := json.Marshal(document); err != nil || strings.Contains(string(text), secret) {
		t.Errorf("%q: %v in\n%s", from, err, text)
	}
}

func TestNoSecretOfALaunchLineReachesTheReport(t *testing.T) {
	from := sources(t, bare())
	for _, launch := range []string{
		"HF_TOKEN=S mpirun -x WANDB_API_KEY=S -x NCCL_DEBUG=INFO ./app --password S",
		"NCCL_SITE_AUTH=S NCCL_APIKEY=S UCX_SITE_PIN=S NCCL_SOCKET_MAGIC=S NCCL_SOCKET_MAGICK=S srun ./app",
		"NCCL_PROFILER_URL=https://bob:S@example.org srun ./app",
		`ssh n2 "NCCL_IB_SL=1 HF_TOKEN=S torchrun train.py --key S"`,
		`submit "NCCL_IB_SL=1 HF_TOKEN=S train.py"`,
		`mpirun -x "NCCL_IB_HCA=mlx5_0 HF_TOKEN=S" -x "NCCL_IB_SL=1;HF_TOKEN=S" ./app`,
		"docker run -e NCCL_SOCKET_IFNAME=eth0,HF_TOKEN=S image",
		"srun --export=ALL,NCCL_SITE_AUTH=abc,S ./app",
	} {
		launch = strings.NewReplacer("=S", "="+secret, " S", " "+secret, ":S", ":"+secret, ",S", ","+secret).Replace(launch)
		wantNoSecret(t, launch, check(t, env.Options{From: from, Launch: launch}))
	}
}

func TestNoSecretOfNCCLConfReachesTheFacts(t *testing.T) {
	for _, conf := range []string{
		"NCCL_SITE_TOKEN=S\n", "export NCCL_SITE_TOKEN=S\n", "NCCL_SITE_TOKEN: S\n", "API_KEY=S # for NCCL_NET\n", "TORCH_NCCL_TOKEN=S\n",
		"NCCL_DEBUG=INFO API_KEY=S\n", "NCCL_DEBUG=INFO\rAPI_KEY=S\r", "API_KEY=S\rNCCL_DEBUG=INFO\r", " # NCCL_NET wants S\n",
	} {
		node := bare()
		node.File("etc/nccl.conf", strings.NewReplacer("=S", "="+secret, " S", " "+secret).Replace(conf))
		facts, err := source.Load(t.Context(), sources(t, node)[0])
		if err != nil {
			t.Fatal(err)
		}
		wantNoSecret(t, conf, facts)
	}
}
