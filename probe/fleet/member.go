package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/measure/pairtest"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/peer"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/probe/pair"
	"fabricprobe/probe/rules"
)

const (
	// leaderSilence is how long rank 0 may send nothing, not even a heartbeat.
	leaderSilence = time.Minute
	// farewell is how long a rank that was told to stop stays, so that rank 0 learns why it goes.
	farewell = time.Second
	// Pauses between tries to reach rank 0 double from the first to the longest.
	firstPause, longestPause = 20 * time.Millisecond, time.Second
)

// member is one rank's own part: it describes its node, and is either end of a pair test when asked.
type member struct {
	place      launcher.Place
	secret     wire.Secret
	secretText string
	// coordinator is rank 0's host, and listenHost the address on which this rank takes a partner.
	coordinator, listenHost string

	node *facts.Node
	// unread is why node is nil.
	unread error

	mutex    sync.Mutex
	snapshot json.RawMessage
	// stopServer ends the far end that is on offer, and waits for its workers to end.
	stopServer func()
	dismissal  *string
}

// probe tries again after a stuck call: when every node loads libibverbs from one file server at once, the first try can be slow.
func (m *member) probe(ctx context.Context) {
	m.node, m.unread = live.Read(ctx, 0)
	if m.unread == nil && len(m.node.Access.StuckCalls) > 0 {
		if again, err := live.Read(ctx, 0); err == nil && ctx.Err() == nil {
			m.node = again
		}
	}
}

// follow is the whole run of every rank but 0.
func (m *member) follow(ctx context.Context, address string, wait time.Duration) error {
	m.probe(ctx)
	conn, err := m.reach(ctx, address, wait)
	if err != nil {
		return fmt.Errorf("rank %d could not join rank 0 at %s: %w", m.place.Rank, address, err)
	}
	m.listenHost, _, _ = net.SplitHostPort(conn.LocalAddr().String())
	if err := m.serve(ctx, conn); err != nil {
		return fmt.Errorf("rank %d: %w", m.place.Rank, err)
	}
	return nil
}

// reach keeps trying, since rank 0 may start last.
func (m *member) reach(ctx context.Context, address string, wait time.Duration) (net.Conn, error) {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var failure error
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		conn, err := (&net.Dialer{Timeout: wire.HandshakeLimit}).DialContext(waiting, "tcp", address)
		if err == nil {
			conn, err = wire.SecureCaller(waiting, conn, m.secret)
		}
		if err == nil || errors.Is(err, wire.ErrWrongSecret) {
			return conn, err
		}
		if failure == nil || waiting.Err() == nil {
			failure = err
		}
		select {
		case <-waiting.Done():
			return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("%w (tried for %v)", failure, wait))
		case <-time.After(pause/2 + rand.N(pause)): // Thousands of ranks must not all come back at once.
		}
	}
}

// outlast returns a context that ends a farewell after ctx does, for the same cause.
func outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() { time.AfterFunc(farewell, func() { cancel(context.Cause(ctx)) }) })
	return longer, func() {
		forget()
		cancel(nil)
	}
}

// serve answers rank 0 until it hangs up.
func (m *member) serve(ctx context.Context, conn net.Conn) error {
	defer conn.Close()
	serving, stop := outlast(ctx)
	defer stop()

	err := wire.Serve(serving, conn, m.handlers(ctx), leaderSilence)
	m.withdraw()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	switch {
	case m.dismissal != nil && *m.dismissal != "":
		return errors.New(*m.dismissal)
	case m.dismissal != nil || ctx.Err() != nil:
		return nil
	case err != nil:
		return fmt.Errorf("rank 0 froze, so there is no report: %w", err)
	}
	return errors.New("rank 0 ended, or gave this rank up, before the test was over")
}

// handlers answer for as long as the connection lasts, which is a little beyond run.
func (m *member) handlers(run context.Context) wire.Handlers {
	h := wire.Handlers{}
	wire.Ping.Answer(h, func(context.Context, wire.Nothing) (wire.Pong, error) { return wire.Pong{}, nil })
	introduce.Answer(h, func(_ context.Context, offered wire.Versions) (introduction, error) { return m.introduce(offered), nil })
	askSnapshot.Answer(h, func(_ context.Context, given naming) (description, error) { return m.describe(given.Name) })
	offer.Answer(h, func(context.Context, wire.Nothing) (listening, error) { return m.offer(run) })
	withdraw.Answer(h, func(context.Context, wire.Nothing) (wire.Nothing, error) {
		m.withdraw()
		return wire.Nothing{}, nil
	})
	runTest.Answer(h, func(ctx context.Context, request testRequest) (testReply, error) {
		testing, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(run, cancel)()
		return m.test(testing, request)
	})
	awaitStop.Answer(h, func(ctx context.Context, _ wire.Nothing) (parting, error) {
		select {
		case <-run.Done():
			return parting{context.Cause(run).Error()}, nil
		case <-ctx.Done():
			return parting{}, context.Cause(ctx)
		}
	})
	dismiss.Answer(h, func(_ context.Context, why parting) (wire.Nothing, error) {
		m.mutex.Lock()
		defer m.mutex.Unlock()
		m.dismissal = &why.Reason
		return wire.Nothing{}, nil
	})
	return h
}

func (m *member) introduce(offered wire.Versions) introduction {
	version, _ := offered.Agree()
	host, _ := os.Hostname()
	hardware := sha256.New()
	if m.node != nil {
		for _, device := range m.node.RDMA {
			for _, port := range device.Ports {
				fmt.Fprintln(hardware, device.Name, device.GUID, port.LID, port.GIDs)
			}
		}
	}
	return introduction{
		Version: version, Rank: m.place.Rank, Size: m.place.Size, Job: m.place.Job,
		Name: cmp.Or(m.place.Node, host), Hardware: hex.EncodeToString(hardware.Sum(nil)),
	}
}

func (m *member) describe(name string) (_ description, err error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.unread != nil {
		return description{}, m.unread
	}
	m.node.Name = name
	m.snapshot, err = source.EncodeSnapshot(m.node)
	return description{Snapshot: m.snapshot, Slots: readSlots(os.DirFS("/")), CPUs: runtime.NumCPU()}, err
}

// readSlots touches no hardware: a slot's address is the kernel's own record.
func readSlots(root fs.FS) map[string]string {
	files, _ := fs.Glob(root, "sys/bus/pci/slots/*/address")
	slots := map[string]string{}
	for _, file := range files {
		if address, err := fs.ReadFile(root, file); err == nil {
			slots[strings.TrimSpace(string(address))] = path.Base(path.Dir(file))
		}
	}
	return slots
}

func (m *member) asProbed(ctx context.Context) (context.Context, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.snapshot == nil {
		return nil, errors.New("the node has not been described")
	}
	return pairtest.AsProbed(ctx, m.node.Name, m.snapshot), nil
}

// offer starts a server for one test, so that nothing a partner leaves behind reaches the next round.
func (m *member) offer(ctx context.Context) (listening, error) {
	m.withdraw()
	ctx, err := m.asProbed(ctx)
	if err != nil {
		return listening{}, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(m.listenHost, "0"))
	if err != nil {
		return listening{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	server := peer.Server{Secret: m.secret, Once: true}
	serving.Go(func() { _ = server.Serve(ctx, listener, pairtest.NewLocalEnd) }) // The caller reports a far end that is not there.

	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.stopServer = func() {
		cancel()
		serving.Wait()
	}
	return listening{Port: addressOf(listener.Addr()).Port}, nil
}

func addressOf(address net.Addr) *net.TCPAddr {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp
	}
	return &net.TCPAddr{}
}

func (m *member) withdraw() {
	m.mutex.Lock()
	stop := m.stopServer
	m.mutex.Unlock()
	if stop != nil {
		stop()
	}
}

func (m *member) test(ctx context.Context, request testRequest) (testReply, error) {
	ctx, err := m.asProbed(ctx)
	if err != nil {
		return testReply{}, err
	}
	address := net.JoinHostPort(cmp.Or(request.Host, m.coordinator), strconv.Itoa(request.Port))
	report, err := pair.Run(ctx, pair.Peer{Address: address, Secret: m.secretText}, request.Settings.pairOptions())
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return testReply{}, err
	}
	// Rank 0 has judged both nodes already, so only what the test itself showed is sent.
	reply := testReply{
		Rails:     lists.Filter(report.Links, func(link probe.Link) bool { return link.Rail != nil }),
		Findings:  lists.Filter(report.Findings, func(f probe.Finding) bool { return measured(f.Rule) }),
		Unchecked: lists.Filter(report.Unchecked, func(u probe.Unchecked) bool { return measured(u.Rule) || u.Rule == rules.GPUDirect.Name }),
	}
	for i := range reply.Findings {
		reply.Findings[i].Fix = nil
	}
	return reply, nil
}
