package servers

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// Cluster is three RabbitMQ nodes, each of which can be stopped, killed and
// started by itself. When all are down, start them concurrently: a node waits
// for its peers.
type Cluster struct {
	Nodes []*RabbitMQ

	epmd *Server
}

// StartCluster starts three empty nodes with the given lines of rabbitmq.conf,
// and returns once they have joined and each accepts clients.
func StartCluster(ctx context.Context, config ...string) (_ *Cluster, err error) {
	erl, err := startErlang(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cluster{epmd: erl.epmd}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Close())
		}
	}()
	for i := range 3 {
		node, err := erl.newNode(fmt.Sprintf("rabbit%d@localhost", i+1), config)
		if err != nil {
			return nil, err
		}
		c.Nodes = append(c.Nodes, node)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	for _, node := range c.Nodes {
		group.Go(func() error { return node.Start(groupCtx) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	// Unlike peer discovery, an explicit join either succeeds or says why not.
	for _, node := range c.Nodes[1:] {
		for _, step := range [][]string{{"stop_app"}, {"join_cluster", c.Nodes[0].Node}, {"start_app"}} {
			if _, err := node.Ctl(step...); err != nil {
				return nil, err
			}
		}
		if err := node.Start(ctx); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Close ends every node and removes its data.
func (c *Cluster) Close() error {
	var err error
	for _, node := range c.Nodes {
		err = errors.Join(err, node.Close())
	}
	return errors.Join(err, c.epmd.Close())
}
