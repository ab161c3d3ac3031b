// Command peers runs scenarios with the official Go client, side by side, against the broker
// behind a name server.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"sort"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// A scenario is something an application does. It calls failf if the broker gets it wrong.
type scenario func(*clients)

var scenarios = map[string]scenario{
	"sync":            sendSync,
	"async":           sendAsync,
	"one-way":         sendOneWay,
	"batch":           sendBatch,
	"large-bodies":    largeBodies,
	"non-ascii":       nonASCII,
	"illegal-message": illegalMessage,
	"auto-create":     autoCreate,
	"create-delete":   createDelete,
	"push":            push,
	"tags":            tags,
	"long-poll":       longPoll,
	"broadcast":       broadcast,
	"resume":          resume,
	"share":           share,

	"global-order":        globalOrder,
	"partitioned-order":   partitionedOrder,
	"retry":               retry,
	"dead-letter":         deadLetter,
	"orderly-dead-letter": orderlyDeadLetter,
	"delay-levels":        delayLevels,
	"commit-rollback":     commitRollback,
	"check-back":          checkBack,
	"sql":                 sql,
	"reset-online":        resetOnline,
	"reset-offline":       resetOffline,
	"request-reply":       requestReply,
	"trace":               trace,
	"namespaces":          namespaces,
	"accounts":            accounts,
	"switches":            switches,
}

func main() {
	if len(os.Args) < 3 {
		usage()
	}
	nameServer, names := os.Args[1], os.Args[2:]
	for _, name := range names {
		if scenarios[name] == nil {
			usage()
		}
	}
	must(rlog.SetOutputPath(filepath.Join(os.Getenv("HOME"), "logs", "rocketmqlogs", "rocketmq_client.log")))

	passed := make(chan bool)
	for _, name := range names {
		go func(name string) { passed <- run(nameServer, name) }(name)
	}
	status := 0
	for range names {
		if !<-passed {
			status = 1
		}
	}
	os.Exit(status)
}

func run(nameServer, name string) (passed bool) {
	defer func() {
		switch problem := recover().(type) {
		case nil:
		case failure:
			fmt.Printf("FAILED %s: %s\n", name, problem)
		default:
			panic(problem)
		}
	}()
	start := time.Now()
	scenarios[name](newClients(nameServer, name))
	fmt.Printf("ok %s (%d ms)\n", name, time.Since(start).Milliseconds())
	return true
}

func usage() {
	var names []string
	for name := range scenarios {
		names = append(names, name)
	}
	sort.Strings(names)
	fmt.Fprintf(os.Stderr, "usage: peers NAME_SERVER SCENARIO...\nscenarios: %s\n", strings.Join(names, " "))
	os.Exit(2)
}
