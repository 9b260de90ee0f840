package broker

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A node is one server of a broker, and how to log in there.
type node struct {
	uri       amqp.URI
	address   string
	heartbeat time.Duration
}

const defaultHeartbeat = 5 * time.Second

// errBadURL quotes nothing, since in a malformed URL any part may be the password.
var errBadURL = errors.New("the broker URL is not valid: expected amqp://USER:PASSWORD@HOST:PORT/VHOST, or amqps://, " +
	"with special characters percent-encoded, and with commas between several hosts")

var nextURL = regexp.MustCompile(`\s*[;,]\s*(amqps?://)`)

// parseNodes reads the spellings of a cluster that other clients take:
//
//	amqp://user:password@one:5672,two:5672/vhost
//	amqp://user:password@one:5672,user:password@two:5672/vhost
//	amqp://user:password@one/vhost;amqp://user:password@two/vhost
func parseNodes(text string) ([]node, error) {
	text = strings.TrimSpace(text)
	if strings.Contains(text, "\n") {
		return nil, errBadURL
	}
	var nodes []node
	for whole := range strings.SplitSeq(nextURL.ReplaceAllString(text, "\n$1"), "\n") {
		singles, err := splitHosts(whole)
		if err != nil {
			return nil, err
		}
		for _, single := range singles {
			n, err := parseNode(single)
			if err != nil {
				return nil, err
			}
			nodes = append(nodes, n)
		}
	}
	if slices.ContainsFunc(nodes, func(n node) bool { return n.uri.Vhost != nodes[0].uri.Vhost }) {
		return nil, errors.New("the broker URL's nodes have different virtual hosts")
	}
	return nodes, nil
}

// splitHosts returns a URL for each host of one that may have several.
func splitHosts(whole string) ([]string, error) {
	scheme, rest, _ := strings.Cut(whole, "://")
	end := strings.IndexAny(rest+"/", "/?#")
	authority, tail := rest[:end], rest[end:]
	// An @ further on means that the password has a /, a ? or a # in it, and the rest of it would be taken for the host.
	if strings.Contains(tail, "@") {
		return nil, errBadURL
	}

	// A password may have a comma or an @ in it. So only the user's name, after a host
	// and a comma, shows that the login is repeated.
	logins := []string{authority}
	if user, _, ok := strings.Cut(authority, ":"); ok && utf8.ValidString(user) {
		repeat := regexp.MustCompile(`(@[^@]*?),(` + regexp.QuoteMeta(user) + `:)`)
		logins = strings.Split(repeat.ReplaceAllString(authority, "$1\n$2"), "\n")
	}
	var urls []string
	for _, login := range logins {
		hostsAt := strings.LastIndex(login, "@") + 1
		if hostsAt == 0 && len(logins) > 1 {
			return nil, errBadURL
		}
		hosts := strings.Split(login[hostsAt:], ",")
		if len(hosts) > 1 && slices.Contains(hosts, "") {
			return nil, errBadURL
		}
		for _, host := range hosts {
			urls = append(urls, scheme+"://"+login[:hostsAt]+host+tail)
		}
	}
	return urls, nil
}

func parseNode(single string) (node, error) {
	uri, err := amqp.ParseURI(single)
	if err != nil {
		return node{}, errBadURL
	}
	n := node{uri: uri, address: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)), heartbeat: defaultHeartbeat}
	// ParseURI has checked both of these, but does not show the heartbeat.
	parsed, _ := url.Parse(single)
	if seconds, err := strconv.Atoi(parsed.Query().Get("heartbeat")); err == nil {
		n.heartbeat = time.Duration(seconds) * time.Second
	}
	return n, nil
}
