// What the end-to-end test does to disks and can't do from Node.js.
package main

import (
	"errors"
	"log"
	"os"
)

func main() {
	err := errors.New("usage: disktool csi DRIVER NODE_ID_FILE | disktool shutdown MOUNT_POINT IMAGE")
	if args := os.Args[1:]; len(args) == 3 {
		switch args[0] {
		case "csi":
			err = servePlugin(args[1], args[2])
		case "shutdown":
			err = shutdown(args[1], args[2])
		}
	}
	if err != nil {
		log.Fatal(err)
	}
}
