package envnames

import (
	"strings"
	"testing"
)

func TestTypos(t *testing.T) {
	for typed, want := range map[string]string{
		"UCX_RNDV_THRESHOLD": "UCX_RNDV_THRESH", "UCX_NET_DEVICE": "UCX_NET_DEVICES", "UCX_IB_GID_IDX": "UCX_IB_GID_INDEX",
		"UCX_TSL":           "UCX_TLS",
		"UCX_MAX_RNDV_RAIL": "UCX_MAX_RNDV_RAILS", "UCX_RC_MLX5_RETRY_CNT": "UCX_RC_MLX5_RETRY_COUNT", "UXC_TLS": "UCX_TLS",
		"NCCL_IB_HCAS": "NCCL_IB_HCA", "NCCL_IB_HAC": "NCCL_IB_HCA", "NCCL_HCA": "NCCL_IB_HCA", "NCCL_GID_INDEX": "NCCL_IB_GID_INDEX",
		"NCCL_IB_GID_INDX": "NCCL_IB_GID_INDEX", "NCCL_IB_GID_IDNEX": "NCCL_IB_GID_INDEX", "NCCL_SOCKET_IF_NAME": "NCCL_SOCKET_IFNAME",
		"NCCL_SOCKET_IFNAMES": "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_INFAME": "NCCL_SOCKET_IFNAME", "NCCL_IB_DISABLED": "NCCL_IB_DISABLE",
		"NCCL_DISABLE_P2P": "NCCL_P2P_DISABLE", "NCCL_GDR_LEVEL": "NCCL_NET_GDR_LEVEL",
		"NCCL_IB_QP_PER_CONNECTION": "NCCL_IB_QPS_PER_CONNECTION",
		"NCCL_IB_QPS_PER_CONN":      "NCCL_IB_QPS_PER_CONNECTION", "NCCL_MIN_CHANNELS": "NCCL_MIN_NCHANNELS",
		"NCCL_BUFFER_SIZE": "NCCL_BUFFSIZE",
		"NCCL_CROSS_NICS":  "NCCL_CROSS_NIC", "nccl_debug": "NCCL_DEBUG", "NCLL_DEBUG": "NCCL_DEBUG", "NCCL_IB_TIME_OUT": "NCCL_IB_TIMEOUT",
		"NCCL_IB_TRAFFIC_CLASS": "NCCL_IB_TC",
	} {
		if got := CorrectSpelling(typed); got != want || !IsSetting(typed) {
			t.Errorf("CorrectSpelling(%s) = %q, want %s", typed, got, want)
		}
	}
}

func TestRealNamesAreNoTypos(t *testing.T) {
	for name := range strings.FieldsSeq(`
		NCCL_ASYNC_ERROR_HANDLING NCCL_BLOCKING_WAIT NCCL_DESYNC_DEBUG NCCL_ENABLE_TIMING NCCL_TIMEOUT NCCL_AVOID_RECORD_STREAMS
		NCCL_SHARP_DISABLE NCCL_IBEXT_DISABLE NCCL_PLUGIN_P2P NCCL_UCX_TLS NCCL_UCX_RNDV_THRESH NCCL_FASTRAK_IFNAME
		NCCL_GPUDIRECTTCPX_CTRL_DEV NCCL_NVLS_ENABLE
		NCCL_TUNER_CONFIG_PATH NCCL_DYNAMIC_CHUNK_SIZE NCCL_IB_CUDA_SUPPORT NCCL_LL_THRESHOLD NCCL_MAX_NRINGS NCCL_WORK_FIFO_DEPTH
		UCX_IB_GID_INDEX UCX_RC_MLX5_TX_QUEUE_LEN UCX_UD_MLX5_RX_QUEUE_LEN UCX_DC_MLX5_NUM_DCI UCX_MEM_MMAP_HOOK_MODE UCX_MEMTYPE_CACHE
		UCX_CUDA_COPY_MAX_REG_RATIO UCX_TCP_RX_BUFS_GROW UCX_IB_MLX5_DEVX UCX_WARN_UNUSED_ENV_VARS UCX_POSIX_USE_PROC_LINK
		UCX_TCP_CM_REUSEADDR`) {
		if !Known(name) || !IsSetting(name) || CorrectSpelling(name) != "" {
			t.Errorf("%s: known %v, a setting %v, taken for %q", name, Known(name), IsSetting(name), CorrectSpelling(name))
		}
	}
}

func TestOtherVariablesAreNotSettings(t *testing.T) {
	for name := range strings.FieldsSeq(`PATH HOME AWS_SECRET_ACCESS_KEY TORCH_NCCL_BLOCKING_WAIT OFI_NCCL_PROTOCOL RCCL_IB_HCA UCC_TLS
		NCCL_HOME NCCL_VERSION NCCL_ROOT_DIR NCCL_INCLUDE_DIR NCCL_LIB_DIR UCX_DIR UCX_HOME UCX_MODULE nccl_version NCCL UCX ncl_secret`) {
		if IsSetting(name) {
			t.Errorf("%s would be kept", name)
		}
	}
}

// Each real name stands in for one of a future release: left out of the list, it should seldom be taken for a typo.
func TestANewNameIsSeldomTakenForATypo(t *testing.T) {
	for _, names := range [][]string{ncclNames(), ucxFields()} {
		var mistaken []string
		for i, name := range names {
			if other := nearest(name, append(names[:i:i], names[i+1:]...)); other != "" {
				mistaken = append(mistaken, name+"/"+other)
			}
		}
		if len(mistaken) > len(names)/100 {
			t.Errorf("%d of %d: %v", len(mistaken), len(names), mistaken)
		}
	}
}
