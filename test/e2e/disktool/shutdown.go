package main

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	loopMajor       = 7
	ext4IocShutdown = 0x8004587d
	noLogFlush      = 2
)

// shutdown stops a filesystem as a power loss does: whatever is not on the disk yet never gets there.
// The ioctl would stop any filesystem, the machine's own too, so the open descriptor must lead to the given image.
func shutdown(mountPoint, image string) error {
	fd, err := unix.Open(mountPoint, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", mountPoint, err)
	}
	defer unix.Close(fd)
	if err := requireImage(fd, image); err != nil {
		return fmt.Errorf("refusing to shut down %s: %w", mountPoint, err)
	}
	return unix.IoctlSetPointerInt(fd, ext4IocShutdown, noLogFlush)
}

func requireImage(fd int, image string) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if unix.Major(stat.Dev) != loopMajor {
		return fmt.Errorf("it is not on a loop device")
	}
	backing, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/loop/backing_file", loopMajor, unix.Minor(stat.Dev)))
	if err != nil {
		return err
	}
	if string(backing) != image+"\n" {
		return fmt.Errorf("its loop device holds %q, not %s", backing, image)
	}
	return nil
}
