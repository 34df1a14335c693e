"""A page in Firefox, driven by Selenium. Playwright can drive only its own build of Firefox."""

import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

_TIMEOUT_SECONDS = 60
_FIND_VISIBLE_ELEMENT = """const [selector, text] = arguments;
return [...document.querySelectorAll(selector)].find((element) =>
    element.checkVisibility() && element.textContent.includes(text) && element.naturalWidth !== 0);
"""


class FirefoxPage:
    """Finds visible elements by a CSS `selector` and a `text` that they contain."""

    def __init__(self, driver):
        self.driver = driver
        self._wait = WebDriverWait(driver, _TIMEOUT_SECONDS, 0.1, [StaleElementReferenceException])

    def wait_for(self, selector, text=""):
        """Wait until the element is displayed. An image must also have loaded."""
        self._wait.until(lambda _: self._find_element(selector, text), f"{selector}: {text}")

    def click(self, selector, text=""):
        def try_click(_):
            if element := self._find_element(selector, text):
                element.click()
            return element

        self._wait.until(try_click, f"{selector}: {text}")

    def choose_file(self, selector, path):
        self.driver.find_element(By.CSS_SELECTOR, selector).send_keys(str(path))

    def _find_element(self, selector, text):
        return self.driver.execute_script(_FIND_VISIBLE_ELEMENT, selector, text)


@contextmanager
def open_firefox_page(url):
    """Yield a `FirefoxPage` of `url`. A script error fails the test."""
    firefox_path, driver_path = shutil.which("firefox"), shutil.which("geckodriver")
    if not (firefox_path and driver_path):
        pytest.skip("requires firefox and geckodriver on the PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = firefox_path
    options.enable_bidi = True
    options.add_argument("--headless")
    script_errors = []
    with webdriver.Firefox(options, webdriver.FirefoxService(driver_path)) as driver:
        driver.script.add_javascript_error_handler(lambda error: script_errors.append(error.text))
        driver.get(url)
        yield FirefoxPage(driver)
    assert script_errors == []
