// Rdmaplugin is a guest's device plugin. Like the RDMA shared device plugin, it gives /dev/infiniband to each container that asks
// the kubelet for its resource. gRPC's framing is written out here, which spares the project Kubernetes's modules.
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	folder   = "/var/lib/kubelet/device-plugins/"
	socket   = "rdma.sock"
	resource = "rdma/rdma_shared_device_a"
	shares   = 16
)

func main() {
	var h2c http.Protocols
	h2c.SetUnencryptedHTTP2(true)
	// The kubelet empties the folder before it listens there.
	for _, err := os.Stat(folder + "kubelet.sock"); err != nil; _, err = os.Stat(folder + "kubelet.sock") {
		time.Sleep(time.Second)
	}
	listener, err := net.Listen("unix", folder+socket)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for err := register(&h2c); err != nil; err = register(&h2c) {
			log.Print(err)
			time.Sleep(time.Second)
		}
	}()
	log.Fatal((&http.Server{Handler: http.HandlerFunc(answer), Protocols: &h2c}).Serve(listener))
}

// message encodes values as the fields 1, 2 and so on.
func message(values ...string) string {
	var encoded strings.Builder
	for i, value := range values {
		encoded.WriteString(field(protowire.Number(i+1), value))
	}
	return encoded.String()
}

func field(number protowire.Number, value string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
}

func frame(body string) []byte {
	return slices.Concat(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), []byte(body))
}

func register(h2c *http.Protocols) error {
	dial := func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", folder+"kubelet.sock")
	}
	client := http.Client{Transport: &http.Transport{Protocols: h2c, DialContext: dial}}
	response, err := client.Post("http://kubelet/v1beta1.Registration/Register", "application/grpc",
		bytes.NewReader(frame(message("v1beta1", socket, resource))))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.Trailer.Get("Grpc-Status") != "0" {
		return errors.Join(err, fmt.Errorf("the kubelet said %v %v", response.Header, response.Trailer))
	}
	return nil
}

func answer(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	var reply string
	switch filepath.Base(r.URL.Path) {
	case "ListAndWatch":
		for share := range shares {
			reply += field(1, message(fmt.Sprint(share), "Healthy"))
		}
		defer func() { <-r.Context().Done() }()
	case "Allocate":
		files, _ := filepath.Glob("/dev/infiniband/*")
		for _, file := range files {
			reply += field(3, message(file, file, "rwm"))
		}
		reply = message(reply)
	}
	_, _ = w.Write(frame(reply))
	_ = http.NewResponseController(w).Flush()
}
