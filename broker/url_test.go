package broker

import (
	"fmt"
	"strings"
	"testing"
)

func describeNodes(url string) string {
	nodes, err := parseNodes(url)
	if err != nil {
		return "refused"
	}
	var all []string
	for _, n := range nodes {
		all = append(all, fmt.Sprintf("%s:%s@%s/%s %v", n.uri.Username, n.uri.Password, n.address, n.uri.Vhost, n.heartbeat))
	}
	return strings.Join(all, " | ")
}

var spellings = map[string]string{
	"amqp://u:p@a":                        "u:p@a:5672// 5s",
	"amqp://u:p@a:1,b:2/v?heartbeat=2":    "u:p@a:1/v 2s | u:p@b:2/v 2s",
	"amqp://u:p@a:1,u:q@b:2/v":            "u:p@a:1/v 5s | u:q@b:2/v 5s",
	"amqp://u:p@a/v;amqps://w:q@b/v":      "u:p@a:5672/v 5s | w:q@b:5671/v 5s",
	" amqp://u:p@a/v, amqp://u:p@b/v\r\n": "u:p@a:5672/v 5s | u:p@b:5672/v 5s",
	"amqp://a:1,b:2":                      "guest:guest@a:1// 5s | guest:guest@b:2// 5s",
	"amqp://u:p@[::1]:1,[::2]:2":          "u:p@[::1]:1// 5s | u:p@[::2]:2// 5s",
	"amqp://u:p,1;2@a":                    "u:p,1;2@a:5672// 5s",
	"amqp://u:p@s,s@a":                    "u:p@s,s@a:5672// 5s",
	"amqp://u:1,2@a,u:3,4@b":              "u:1,2@a:5672// 5s | u:3,4@b:5672// 5s",
	"amqp://u:p@a,/v":                     "refused",
	"amqp://u:p@a/v;amqp://u:p@b/w":       "refused",
	"amqp://u:p@a/;u:hush@b/":             "refused",
	"amqp://u:12/hush@a":                  "refused",
	"amqp://u:p@hush/hush@a":              "refused",
	"amqp://u:p@hush?hush@a":              "refused",
	"amqp://u:p@a/v;pyamqp://u:hush@b/v":  "refused",
	"http://u:hush@a":                     "refused",
}

func TestTheSpellingsOfACluster(t *testing.T) {
	for url, want := range spellings {
		if got := describeNodes(url); got != want {
			t.Errorf("%q\n got %s\nwant %s", url, got, want)
		}
	}
}

// Whatever a password holds, none of it ends up in what is printed: a host, the virtual host or an error.
func FuzzAPasswordStaysOneOrIsRefused(f *testing.F) {
	for _, middle := range []string{"", "@", "/", "?", "#", ",", ";", ":", "@x/", "@x?", "@x,", "%", " ", "@x,y:"} {
		f.Add(middle)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		if strings.Contains(middle, ",user:") || strings.Contains(middle, "amqp") { // that is how a second node is written
			return
		}
		nodes, err := parseNodes("amqp://user:hush" + middle + "hush@host/")
		printed := fmt.Sprint(err)
		for _, n := range nodes {
			printed += n.address + n.uri.Vhost
		}
		if strings.Contains(printed, "hush") {
			t.Errorf("with %q in the password, it prints %s", middle, printed)
		}
	})
}
