// Package kube makes the three calls to Kubernetes that a monitor needs, as its pod's service account.
package kube

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// AccountFolder is where a pod finds its token and the cluster's certificate.
const AccountFolder = "/var/run/secrets/kubernetes.io/serviceaccount"

const (
	callLimit     = 30 * time.Second
	maxReplyBytes = 4 << 20
)

// Node is one node's object in the API.
type Node struct {
	url, account string
	client       *http.Client
}

// OwnNode returns the node that this pod runs on. It makes no call yet.
func OwnNode(account string) (*Node, error) {
	host, port, name := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"), os.Getenv("NODE_NAME")
	switch {
	case host == "" || port == "":
		return nil, errors.New("this is no Kubernetes pod: KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set")
	case name == "":
		return nil, errors.New("the pod was not told its node: set NODE_NAME from spec.nodeName")
	}
	certificates, err := os.ReadFile(filepath.Join(account, "ca.crt"))
	if err != nil {
		return nil, fmt.Errorf("the pod has no service account: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(certificates) {
		return nil, fmt.Errorf("%s/ca.crt holds no certificate", account)
	}
	return &Node{
		url: "https://" + net.JoinHostPort(host, port) + "/api/v1/nodes/" + url.PathEscape(name), account: account,
		client: &http.Client{Timeout: callLimit, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}},
	}, nil
}

// Status is a condition's.
type Status string

// The statuses.
const (
	True    Status = "True"
	False   Status = "False"
	Unknown Status = "Unknown"
)

// Condition is one of a node's conditions.
type Condition struct {
	Type    string `json:"type"`
	Status  Status `json:"status"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

type timedCondition struct {
	Condition
	Heartbeat  time.Time `json:"lastHeartbeatTime"`
	Transition time.Time `json:"lastTransitionTime"`
}

type nodeStatus struct {
	Status struct {
		Conditions []timedCondition `json:"conditions"`
	} `json:"status"`
}

// SetCondition leaves the node's other conditions alone, and the time of transition too unless the status changes.
func (n *Node) SetCondition(ctx context.Context, condition Condition) error {
	reply, err := n.call(ctx, http.MethodGet, "/status", nil)
	if err != nil {
		return err
	}
	var node nodeStatus
	if err := json.Unmarshal(reply, &node); err != nil {
		return fmt.Errorf("the node's status: %w", err)
	}
	now := time.Now().UTC().Truncate(time.Second)
	next := timedCondition{condition, now, now}
	for _, old := range node.Status.Conditions {
		if old.Type == next.Type && old.Status == next.Status {
			next.Transition = old.Transition
		}
	}
	node.Status.Conditions = []timedCondition{next}
	patch, err := json.Marshal(node)
	if err == nil {
		_, err = n.call(ctx, http.MethodPatch, "/status", patch)
	}
	return err
}

// Cordon keeps new pods off the node.
func (n *Node) Cordon(ctx context.Context) error {
	_, err := n.call(ctx, http.MethodPatch, "", []byte(`{"spec":{"unschedulable":true}}`))
	return err
}

func (n *Node) call(ctx context.Context, method, part string, patch []byte) ([]byte, error) {
	token, err := os.ReadFile(filepath.Join(n.account, "token")) // The kubelet replaces it from time to time.
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, n.url+part, bytes.NewReader(patch))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	response, err := n.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err == nil && response.StatusCode != http.StatusOK {
		var refusal struct{ Message string }
		_ = json.Unmarshal(reply, &refusal) // A proxy's refusal is no JSON.
		err = fmt.Errorf("the API server said: %s", cmp.Or(refusal.Message, response.Status))
	}
	return reply, err
}
